"""Each algorithm that generates learns on a tiny model, and an evaluation gives known scores.

With REINS_TEST_DEVICE=cuda, the same jobs run on a GPU in bfloat16.
"""

import json
import random
import statistics
from pathlib import Path

import pytest

from tests.parity.advantage_oracle import cons_at_k, pass_at_k
from tests.support.devices import DEVICE
from tests.support.digit_task import (
    DIGITS,
    STYLES,
    assert_learns,
    digit_recipe,
    save_trained_model,
    series,
    write_questions,
)
from tests.support.launches import read_lines
from tests.support.paths import CONFIGS


@pytest.fixture(scope="module")
def expert(tmp_path_factory):
    return save_trained_model(
        tmp_path_factory.mktemp("expert"), 64, lambda digit: [digit.join(style) for style in STYLES]
    )


@pytest.fixture
def run(launch, tmp_path):
    def run_recipe(recipe, *overrides):
        recipe = {"env": {"math": {"math_verify_impl": "last_number"}}, "cluster": {"device": DEVICE}} | recipe
        (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
        return launch("run", tmp_path / "recipe.yaml", *(f"++{override}" for override in overrides)).finish()

    return run_recipe


@pytest.fixture
def train(run, guesser, tmp_path):
    return lambda algorithm, *overrides: run(digit_recipe(tmp_path, guesser, algorithm), *overrides)


LORA = "dtensor_cfg.lora_cfg={enabled:true,dim:16,alpha:32}"
TWO_UPDATES = "policy.train_global_batch_size=32"
GRPO_FAMILY = {
    "grpo": [],
    "top-p and top-k": ["policy.generation={top_p:0.98,top_k:20,temperature:1.2}"],
    "gspo": [TWO_UPDATES, "loss_fn={sequence_level_importance_ratios:true,token_level_loss:false}"],
    "cispo": [TWO_UPDATES, "loss_fn={use_cispo:true,ratio_clip_min:1,ratio_clip_max:4}"],
    "reinforce++": ["grpo.adv_estimator.name=reinforce_plus_plus", "loss_fn.use_kl_in_reward=true"],
    "prorl": [
        "grpo={use_dynamic_sampling:true,batch_multiplier:1.5,dynamic_sampling_max_gen_batches:99,max_num_steps:30}",
        "grpo.adv_estimator.name=reinforce_plus_plus",
        "grpo.reward_shaping={enabled:true,stop_properly_penalty_coef:0}",
        "loss_fn={reference_policy_kl_type:k2,reference_policy_kl_penalty:1e-4,use_importance_sampling_correction:true}",
        "loss_fn.truncated_importance_sampling_type=icepop",
        "loss_fn={truncated_importance_sampling_ratio:5,truncated_importance_sampling_ratio_min:0.5}",
    ],
    "lora": [f"policy.{LORA}", "policy.optimizer.kwargs.lr=3e-3"],
}


@pytest.mark.parametrize("variant", GRPO_FAMILY)
def test_the_grpo_family_learns(train, variant):
    assert_learns(train("grpo", *GRPO_FAMILY[variant]))


def test_dapo_learns_from_groups_whose_rewards_differ(train):
    job = train(
        "grpo",
        "grpo={use_dynamic_sampling:true,batch_multiplier:2,dynamic_sampling_max_gen_batches:99,max_num_steps:30}",
        "grpo={use_leave_one_out_baseline:false,overlong_filtering:true,reward_scaling:{enabled:true,target_min:-1}}",
        "grpo.reward_shaping={enabled:true,max_response_length:6,overlong_buffer_length:2}",
        "loss_fn={reference_policy_kl_penalty:0,ratio_clip_max:0.28,ratio_clip_c:10}",
        "env.math.math_verify_impl=dapo_math_verify",
    )
    assert_learns(job)
    samples = read_lines(job.log_folder / "train_data_step1.jsonl")
    for group in range(8):
        assert {s["extracted_answer"] == s["ground_truth"] for s in samples if s["group"] == group} == {False, True}
    assert job.metrics[1]["train/filtered_reward"] > job.metrics[1]["train/reward"]


def test_gdpo_learns_the_answer_and_the_format(train):
    job = train("grpo", "grpo.adv_estimator.name=gdpo", "data.default.env_name=math_multi_reward")
    assert_learns(job, "validation/reward/correctness")
    assert job.metrics[0]["validation/reward/format"] < 0.5
    assert job.metrics[-1]["validation/reward/format"] > 0.9


PPO = {
    "full": [],
    "lora": [f"policy.{LORA}", "policy.optimizer.kwargs.lr=3e-3"],
    "kl in the reward": [
        "loss_fn={use_kl_in_reward:true,reference_policy_kl_penalty:0.01}",
        "ppo.skip_reference_policy_logprobs_calculation=false",
    ],
}


@pytest.mark.parametrize("variant", PPO)
def test_ppo_learns_within_nemo_rls_functional_limits(train, variant):
    job = train(
        "ppo",
        "ppo={ppo_epochs:2,policy_training_start_step:3,reward_scaling:{enabled:true,target_min:-1}}",
        "value.optimizer.kwargs.lr=2e-3",
        *PPO[variant],
    )
    assert_learns(job)
    assert [line["step"] for line in job.metrics if "train/loss" in line] == list(range(4, 41))
    assert max(series(job, "train/token_mult_prob_error")) < 1.05
    assert all(0.79 < ratio < 1.21 for ratio in series(job, "train/probs_ratio_clamped_min"))
    assert all(0.79 < ratio < 1.29 for ratio in series(job, "train/probs_ratio_clamped_max"))
    assert all(0 <= loss < 6 for loss in series(job, "train/critic/loss"))
    assert max(series(job, "train/critic/grad_norm")) < 350
    assert max(series(job, "train/critic/explained_var")) <= 1.0001


def test_a_critic_learns_which_questions_the_policy_gets_right(train, expert, tmp_path):
    half_true = write_questions(tmp_path / "half.jsonl", list(zip(DIGITS, "1300", strict=True)) * 16)
    job = train(
        "ppo",
        "ppo={policy_training_start_step:10,max_num_steps:11}",
        f"policy.model_name={expert}",
        f"data.train.data_path={half_true['data_path']}",
        "value.optimizer.kwargs.lr=1e-3",
    )
    explained = series(job, "train/critic/explained_var")
    assert explained[0] < 0.5
    assert statistics.median(explained[-3:]) > 0.8


@pytest.mark.parametrize("overrides", [[], [f"policy.{LORA}", "loss_fn={kl_type:forward,zero_outside_topk:true}"]])
def test_a_student_learns_from_a_wider_teacher(train, expert, overrides):
    job = train(
        "distillation",
        f"teacher.model_name={expert}",
        "distillation={topk_logits_k:16,max_num_steps:80}",
        "policy.optimizer.kwargs.lr=3e-3",
        *overrides,
    )
    assert_learns(job)
    losses = series(job, "train/loss")
    assert statistics.mean(losses[-10:]) < losses[0] / 2


def evaluation(model, questions, **generation):
    generation |= {"model_name": model, "max_new_tokens": 6, "vllm_cfg": {"max_model_len": 16}}
    return {"eval": {}, "generation": generation, "data": questions}


def test_an_expert_scores_the_share_of_true_answers(run, expert, tmp_path):
    pairs = [(digit, digit) for digit in DIGITS] + [("1", "2")]
    job = run(evaluation(expert, write_questions(tmp_path / "questions.jsonl", pairs)))
    assert job.status["status"] == "finished"
    assert series(job, "validation/pass@1") == [0.8]
    assert "pass@1 score=0.8000" in job.stdout + job.stderr


@pytest.mark.parametrize("metric", ["pass@k", "cons@k"])
def test_a_guessers_score_follows_from_its_saved_samples(run, guesser, tmp_path, metric):
    n, k = 8, 3
    pairs = [(digit, digit) for digit in random.Random(0).choices(DIGITS, k=100)]
    recipe = evaluation(guesser, write_questions(tmp_path / "questions.jsonl", pairs), temperature=1)
    settings = {"metric": metric, "num_tests_per_prompt": n, "k_value": k, "save_path": str(tmp_path / "saved")}

    (score,) = series(run(recipe | {"eval": settings}), "validation/score")

    samples = json.loads((tmp_path / "saved" / "evaluation_data.json").read_text())
    assert [sample["sample_index"] for sample in samples] == list(range(100 * n))
    scores = []
    for first in range(0, len(samples), n):
        rewards = [sample["reward"] for sample in samples[first : first + n]]
        answers = [sample["extra_env_info"]["extracted_answer"] for sample in samples[first : first + n]]
        scores.append(pass_at_k(rewards, k) if metric == "pass@k" else cons_at_k(answers, rewards, k))
    assert score == pytest.approx(statistics.mean(scores))
    assert score == pytest.approx(1 - 0.6**k if metric == "pass@k" else 0.45, abs=0.1)
    assert (
        json.loads((tmp_path / "saved" / "config.json").read_text()).items()
        >= {"metric": metric, "score": score}.items()
    )


@pytest.mark.parametrize("name", ["grpo", "grpo-lora", "dapo", "gspo", "cispo", "prorl", "gdpo", "ppo", "distillation"])
def test_our_recipes_pass_their_checks_and_save_apart(launch, tiny_llama, name):
    models = ["policy", "teacher"] if name == "distillation" else ["policy"]
    arguments = "check", CONFIGS / f"{name}.yaml", *(f"{model}.model_name={tiny_llama}" for model in models)
    assert "is valid" in launch(*arguments).finish().stdout
    resolved = json.loads(launch(*arguments, "--json").finish().stdout)
    assert Path(resolved["checkpointing"]["checkpoint_dir"]).name == name


def test_our_evaluation_recipe_runs(launch, tiny_llama):
    job = launch("run", CONFIGS / "eval.yaml", f"generation.model_name={tiny_llama}", "data.size=5").finish()
    assert series(job, "validation/num_samples") == [40]
