"""Asynchronous GRPO and PPO through the command line. With REINS_TEST_DEVICE=cuda, all workers share one GPU."""

import json
import signal
import statistics

import pytest
import torch
from transformers import LlamaForCausalLM

from tests.support.devices import DEVICE, ON_GPU, SHARING
from tests.support.digit_task import assert_learns, digit_recipe, series
from tests.support.launches import NO_RESTARTS, read_lines
from tests.support.paths import CONFIGS

AGE = 2
SEPARATE = ["cluster.gpus_per_node=2", "policy.generation.colocated={enabled:false,resources:{gpus_per_node:1}}"]
WARM_UP = ["ppo={ppo_epochs:2,policy_training_start_step:3,async_ppo:{warmup_generation_lead_steps:4}}"]
CRITIC = ["ppo.reward_scaling={enabled:true,target_min:-1}", "value.optimizer.kwargs.lr=2e-3"]
EVERY_CHECKPOINT = "checkpointing={enabled:true,save_period:1,keep_top_k:null}"


def setting(algorithm: str, key: str) -> str:
    return f"{algorithm}.async_{algorithm}.{key}=true"


@pytest.fixture
def start(launch, guesser, tmp_path):
    """start(ALGORITHM, OVERRIDE...) launches or resumes the test's job."""

    def start_job(algorithm: str, *overrides: str):
        recipe = digit_recipe(tmp_path, guesser, algorithm)
        recipe[algorithm][f"async_{algorithm}"] = {"enabled": True, "max_trajectory_age_steps": AGE}
        recipe["checkpointing"]["checkpoint_dir"] = str(tmp_path / "checkpoints")
        recipe |= {"loss_fn": {"use_importance_sampling_correction": True}, "cluster": {"device": DEVICE}}
        (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
        return launch("run", tmp_path / "recipe.yaml", NO_RESTARTS, *SHARING, *(f"++{o}" for o in overrides))

    return start_job


def samples_of(job, step: int) -> list[dict]:
    return read_lines(job.log_folder / f"train_data_step{step}.jsonl")


@pytest.mark.parametrize(
    ("algorithm", "overrides"),
    [
        pytest.param("grpo", ["policy.train_global_batch_size=32"], id="grpo-colocated"),
        pytest.param("grpo", [*SEPARATE, setting("grpo", "in_flight_weight_updates")], id="grpo-in-flight"),
        pytest.param(
            "ppo", [*WARM_UP, *CRITIC, setting("ppo", "recompute_kv_cache_after_weight_updates")], id="ppo-colocated"
        ),
        pytest.param("ppo", [*WARM_UP, *CRITIC, *SEPARATE], id="ppo-separate"),
        # Weights go out to each generator when it is ready, while the trainers run collectives of their own.
        pytest.param(
            "grpo",
            ["cluster.gpus_per_node=4", "policy.generation.colocated={enabled:false,resources:{gpus_per_node:2}}"],
            id="grpo-two-and-two",
            marks=pytest.mark.soak,
        ),
    ],
)
def test_it_learns_from_every_sample_and_from_none_that_is_too_old(start, algorithm, overrides):
    job = start(algorithm, *overrides).finish()
    assert_learns(job)
    steps = [samples_of(job, step) for step in range(1, 41)]
    assert {sum(sample["sample_loss_mask"] for sample in samples) for samples in steps} == {64}
    oldest = [max(sample["trajectory_age"] for sample in samples) for samples in steps]
    assert oldest == series(job, "train/max_trajectory_age")
    assert max(oldest) == AGE
    for phase in ("exposed_generation", "weight_sync"):
        assert len(series(job, f"timing/train/{phase}")) == 40


def test_stale_samples_are_from_the_weights_that_their_age_names_and_are_weighted_for_it(
    start, launch, guesser, tmp_path
):
    """Without in-flight updates one set of weights writes a whole response, so Transformers can tell which."""
    steps = 4
    job = start(
        "grpo",
        *SEPARATE,
        EVERY_CHECKPOINT,
        f"grpo={{max_num_steps:{steps},val_at_start:false,val_at_end:false}}",
        "loss_fn.reference_policy_kl_penalty=0",
        "policy={precision:float32,optimizer:{kwargs:{lr:3e-3}}}",
    ).finish()
    models = [LlamaForCausalLM.from_pretrained(guesser)]
    for step in range(1, steps):
        launch("export", tmp_path / f"checkpoints/step_{step}", tmp_path / f"model{step}").finish()
        models.append(LlamaForCausalLM.from_pretrained(tmp_path / f"model{step}"))

    def log_probs(model, sample):
        ids = torch.tensor(sample["token_ids"])
        with torch.no_grad():
            every = model(ids[None, :-1]).logits[0].log_softmax(1).gather(1, ids[1:, None])[:, 0]
        return every[sample["prompt_length"] - 1 :]

    for step, line in enumerate(job.metrics, 1):
        weighted, errors = [], []
        for sample in samples_of(job, step):
            logged = {name: sample[name][sample["prompt_length"] :] for name in ("generation_logprobs", "advantages")}
            generation = log_probs(models[step - 1 - sample["trajectory_age"]], sample)
            assert logged["generation_logprobs"] == pytest.approx(generation.tolist(), abs=2e-3)
            gap = log_probs(models[step - 1], sample) - generation
            weighted += (-torch.tensor(logged["advantages"]) * gap.exp()).tolist()
            errors += gap.abs().exp().tolist()
        assert line["train/loss"] == pytest.approx(statistics.mean(weighted), abs=2e-3)
        assert line["train/token_mult_prob_error"] == pytest.approx(statistics.mean(errors), rel=2e-3)
    assert max(series(job, "train/token_mult_prob_error")) > 1.05


@pytest.mark.parametrize("recompute", ["false", "true"])
def test_training_does_not_disturb_the_responses_that_it_pauses(start, tiny_llama, recompute):
    """Random weights end a response at any length, so steps train in the middle of others, and at a rate of 0."""
    job = start(
        "grpo",
        f"policy={{model_name:{tiny_llama},train_global_batch_size:2,max_total_sequence_length:512}}",
        "policy={optimizer:{kwargs:{lr:0}},generation:{max_new_tokens:500}}",
        "grpo={num_prompts_per_step:1,num_generations_per_prompt:2,max_num_steps:10,val_at_start:false,val_at_end:false}",
        f"grpo.async_grpo.recompute_kv_cache_after_weight_updates={recompute}",
    ).finish()
    assert series(job, "train/max_seq_mult_prob_error") == pytest.approx([1] * 10, abs=2e-2 if ON_GPU else 1e-4)
    longest = series(job, "train/max_gen_tokens_per_sample")
    assert series(job, "engine/decode_steps")[-1] < sum(longest)


@pytest.mark.parametrize(
    ("algorithm", "overrides"),
    [
        pytest.param("grpo", ["checkpointing.save_optimizer=false"], id="grpo-colocated"),
        pytest.param("ppo", [*WARM_UP, *SEPARATE, setting("ppo", "in_flight_weight_updates")], id="ppo-separate"),
    ],
)
def test_a_stop_and_a_kill_skip_and_repeat_no_prompt(start, tmp_path, algorithm, overrides):
    epochs, steps_per_epoch = 3, 8
    overrides = [EVERY_CHECKPOINT, *overrides, f"{algorithm}={{val_period:3,max_val_samples:8}}"]

    stopped = start(algorithm, *overrides, f"{algorithm}.max_num_steps=100000")
    stopped.wait_for_steps(4)
    stopped.process.send_signal(signal.SIGTERM)
    assert stopped.finish().status["status"] == "stopped"

    killed = start(algorithm, *overrides, f"{algorithm}.max_num_steps=100000")
    killed.wait_for_steps(4)
    killed.signal_group(signal.SIGKILL)
    killed.process.wait()

    # However far those two got, the last launch has work left, and ends with an epoch.
    epochs += killed.metrics[-1]["step"] // steps_per_epoch
    last = start(algorithm, *overrides, f"{algorithm}={{max_num_steps:100000,max_num_epochs:{epochs}}}").finish()

    rows = {}
    for job in (stopped, killed, last):
        for file in job.log_folder.glob("train_data_step*.jsonl"):
            samples = read_lines(file)
            own = [sample["data_location"] for sample in samples[::8]]
            assert rows.setdefault(int(file.stem.removeprefix("train_data_step")), own) == own
            assert max(sample["trajectory_age"] for sample in samples) <= AGE
    # The kill may have come between a step's checkpoint and its sample log.
    rows.setdefault(last.metrics[0]["step"] - 1, [])
    assert sorted(rows) == list(range(1, epochs * steps_per_epoch + 1))
    for epoch in range(epochs):
        taken = [row for step in range(steps_per_epoch) for row in rows[epoch * steps_per_epoch + step + 1]]
        assert len(set(taken)) == len(taken)
    assert series(last, "train/max_trajectory_age")[0] == 0


def test_bench_times_whole_cycles_between_filling_and_draining(launch):
    model = "{vocab_size:64,hidden_size:32,intermediate_size:32,num_hidden_layers:1,num_attention_heads:2}"
    workload = f"bench={{model:{model},prompts:2,generations:2,prompt_tokens:8,median:12,cap:32}}"
    arguments = "bench", CONFIGS / "bench/long_async.yaml", workload, f"++cluster.device={DEVICE}"

    job = launch(*arguments, "--json").finish()
    report = json.loads(job.stdout)
    assert report["step_seconds"] == pytest.approx(statistics.mean(report["each_step_seconds"][1:6]))
    assert report["mean_of_all_steps_seconds"] == pytest.approx(statistics.mean(report["each_step_seconds"]))
    assert series(job, "train/max_trajectory_age") == [0, 1, 2, 3, 4, 4, 4, 4, 4, 4]
    assert len(set(series(job, "train/global_valid_toks"))) == 1

    short = launch(*arguments, "bench.steps=9").finish()
    assert "with filling and draining" in short.stdout
    assert "bench.steps=10 or more" in short.stderr
