"""A job's rewards are the scores that Transformers gives. With REINS_TEST_DEVICE=cuda the ranks share one GPU."""

import json
import shutil
import statistics

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PreTrainedTokenizerFast,
    Qwen3Config,
    Qwen3ForSequenceClassification,
)

from tests.support.devices import DEVICE, ON_GPU, SHARING, layout, separate
from tests.support.digit_task import DIGITS, digit_recipe, series, write_questions
from tests.support.launches import NO_RESTARTS, read_lines

# Scores are of the order of 1, and bfloat16 keeps 8 bits in each of a dozen products.
TOLERANCE = 6e-2 if ON_GPU else 1e-4
OWN = "env.reward_model"
TEMPLATE = "{{ bos_token }}{% for m in messages %}\n[{{ m.role | upper }}] {{ m.content }}{{ eos_token }}{% endfor %}"
SYSTEM_PROMPT = "Repeat, s'il vous plaît."


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    """It shares neither an id, a template nor an architecture with the policy, and has merges across the header."""
    folder = tmp_path_factory.mktemp("judge")
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=["<s>", "</s>", "<pad>"], initial_alphabet=alphabet, vocab_size=280)
    core.train_from_iterator([f"[ASSISTANT] Answer: {digit}" for digit in DIGITS], trainer)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", pad_token="<pad>", chat_template=TEMPLATE
    )
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=32,
        max_position_embeddings=2048,
        initializer_range=0.1,
        num_labels=1,
        pad_token_id=tokenizer.pad_token_id,
    )
    torch.manual_seed(0)
    Qwen3ForSequenceClassification(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def start(launch, guesser, judge, tmp_path):
    def start_job(*overrides, algorithm="grpo", model=judge):
        (tmp_path / "system.txt").write_text(SYSTEM_PROMPT)
        recipe = digit_recipe(tmp_path, guesser, algorithm)
        recipe[algorithm] |= {"max_num_steps": 2, "val_at_start": False, "max_val_samples": 3}
        recipe["policy"]["max_total_sequence_length"] = 48
        recipe["data"]["default"] = {"env_name": "reward_model", "system_prompt_file": str(tmp_path / "system.txt")}
        recipe |= {"env": {"reward_model": {"model_name": str(model)}}, "cluster": {"device": DEVICE}}
        (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
        return launch("run", tmp_path / "recipe.yaml", NO_RESTARTS, *SHARING, *overrides)

    return start_job


def assert_scores_as_transformers(job, judge, most_tokens=2048, system_prompt=SYSTEM_PROMPT, **config):
    """Returns the length of each conversation."""
    model = AutoModelForSequenceClassification.from_pretrained(judge, dtype=torch.float32, **config)
    tokenizer = AutoTokenizer.from_pretrained(judge)
    samples = [sample for path in sorted(job.log_folder.glob("*_data_step*.jsonl")) for sample in read_lines(path)]
    assert len(samples) >= 128
    expected, lengths = [], []
    for sample in samples:
        turns = {"system": system_prompt, "user": sample["data_row"]["input"], "assistant": sample["response"]}
        messages = [{"role": role, "content": content} for role, content in turns.items() if content is not None]
        bos, *rest = tokenizer.apply_chat_template(messages, return_dict=False)
        lengths.append(1 + len(rest))
        with torch.no_grad():
            expected.append(model(torch.tensor([[bos, *rest[1 - most_tokens :]]])).logits.item())
    assert statistics.stdev(expected) > 2 * TOLERANCE
    assert [sample["rewards"] for sample in samples] == pytest.approx(expected, abs=TOLERANCE)
    return lengths


ASYNC = ["++grpo.async_grpo.enabled=true", "++loss_fn.use_importance_sampling_correction=true"]
SOAK = pytest.mark.soak


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param([], id="one rank"),
        pytest.param(layout(2), id="two replicas"),
        pytest.param(layout(2, tensor=2, of=OWN), id="tensor"),
        pytest.param(layout(2, context=2, of=OWN), id="context", marks=SOAK),
        pytest.param(layout(2, tensor=2), id="split policy", marks=SOAK),
        pytest.param(ASYNC, id="asynchronous", marks=SOAK),
        pytest.param([*ASYNC, *layout(2), *separate(1, 1)], id="separate generator", marks=SOAK),
    ],
)
def test_rewards_are_the_models_scores(start, judge, overrides):
    job = start(*overrides).finish()
    assert_scores_as_transformers(job, judge)
    assert "max_model_len" not in job.stdout + job.stderr


@SOAK
def test_ppo_has_a_reward_model_beside_its_critic(start, judge):
    assert_scores_as_transformers(start(algorithm="ppo").finish(), judge)


@SOAK
def test_an_evaluation_reports_the_mean_score(launch, guesser, judge, tmp_path):
    recipe = {
        "eval": {"num_tests_per_prompt": 32},
        "generation": {"model_name": guesser, "max_new_tokens": 6, "temperature": 1, "vllm_cfg": {"max_model_len": 16}},
        "data": write_questions(tmp_path / "rows.jsonl", [(d, d) for d in DIGITS]) | {"env_name": "reward_model"},
        "env": {"reward_model": {"model_name": str(judge)}},
        "cluster": {"device": DEVICE},
    }
    (tmp_path / "eval.yaml").write_text(json.dumps(recipe))
    job = launch("run", tmp_path / "eval.yaml").finish()
    assert_scores_as_transformers(job, judge, system_prompt=None)
    rewards = [sample["rewards"] for sample in read_lines(job.log_folder / "val_data_step0.jsonl")]
    assert series(job, "validation/accuracy") == pytest.approx([statistics.mean(rewards)], abs=1e-5)


def test_the_score_is_read_before_any_padding_and_a_long_conversation_keeps_its_end(start, judge):
    eos, most = AutoTokenizer.from_pretrained(judge).eos_token_id, 56
    job = start(f"++{OWN}.hf_config_overrides.pad_token_id={eos}", f"++{OWN}.max_model_len={most}").finish()
    lengths = assert_scores_as_transformers(job, judge, most + 1, pad_token_id=eos)
    assert min(lengths) <= most < max(lengths) - 1
    assert f"read only their last {most} tokens" in job.stdout + job.stderr


def test_a_language_model_is_refused(start, guesser):
    assert f"{OWN}.model_name" in start(f"++{OWN}.max_model_len=64", model=guesser).finish(2).stderr


def test_a_model_with_no_template_is_refused_before_the_job_starts(start, judge, tmp_path):
    bare = shutil.copytree(judge, tmp_path / "bare", ignore=shutil.ignore_patterns("*.jinja"))
    job = start(model=bare).finish(2)
    assert f"{OWN}.tokenizer.chat_template" in job.stderr
    assert not job.log_folder.exists()


@SOAK
def test_a_policy_learns_from_the_reward_model_that_reins_trained(start, launch, guesser, tmp_path):
    pairs = [{"prompt": asked, "chosen": "7", "rejected": other} for asked in DIGITS for other in "139"]
    (tmp_path / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    recipe = {
        "rm": {"max_num_steps": 30, "max_num_epochs": 30, "val_period": 0},
        "policy": {"model_name": guesser, "train_global_batch_size": 12, "max_total_sequence_length": 32},
        "data": {"train": {"dataset_name": "BinaryPreferenceDataset", "data_path": str(tmp_path / "pairs.jsonl")}},
        "checkpointing": {"enabled": True, "metric_name": None},
        "cluster": {"device": DEVICE},
    }
    (tmp_path / "rm.yaml").write_text(json.dumps(recipe))
    trained = launch("run", tmp_path / "rm.yaml", "++policy.optimizer.kwargs.lr=3e-3").finish().log_folder / "model"
    overrides = ("grpo.max_num_steps=25", "data.default.system_prompt_file=null", f"++{OWN}.max_model_len=64")
    job = start(*overrides, model=trained).finish()
    rewards = series(job, "train/reward")
    assert rewards[-1] > rewards[0]
    sevens = [
        statistics.mean(
            "7" in sample["response"] for sample in read_lines(job.log_folder / f"train_data_step{s}.jsonl")
        )
        for s in (1, 25)
    ]
    assert sevens[0] < 0.5 and sevens[1] > 0.8
