"""Conversations with the tool of examples/, through the command line. REINS_TEST_DEVICE=cuda moves them to a GPU."""

import json
import os
import signal

import pytest
import torch
from transformers import AutoTokenizer, LlamaForCausalLM

from tests.support.devices import DEVICE, ON_GPU, SHARING
from tests.support.digit_task import series
from tests.support.launches import NO_RESTARTS, read_lines
from tests.support.tool_task import save_dabbler, tool_recipe

# bfloat16 keeps 8 bits of logits that reach about 10.
LOG_PROB_TOLERANCE = 0.25 if ON_GPU else 1e-3

ASYNC = ["grpo.async_grpo={enabled:true,max_trajectory_age_steps:1}", "loss_fn.use_importance_sampling_correction=true"]
SMALL_CACHE = "policy.generation.kv_cache_tokens=512"
CRITIC = ["ppo={ppo_epochs:2,policy_training_start_step:3,max_num_steps:60}", "value.optimizer.kwargs.lr=2e-3"]


def separate(generators: int) -> list[str]:
    return [
        f"cluster.gpus_per_node={1 + generators}",
        f"policy.generation.colocated={{enabled:false,resources:{{gpus_per_node:{generators}}}}}",
    ]


@pytest.fixture(scope="module")
def dabbler(tmp_path_factory):
    return save_dabbler(tmp_path_factory.mktemp("dabbler"))


@pytest.fixture
def start(launch, dabbler, tmp_path):
    def start_job(algorithm: str, *overrides: str, restarts: bool = False):
        recipe = tool_recipe(tmp_path, dabbler, algorithm) | {"cluster": {"device": DEVICE}}
        (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
        options = (*SHARING, *(() if restarts else (NO_RESTARTS,)))
        return launch("run", tmp_path / "recipe.yaml", *options, *(f"++{override}" for override in overrides))

    return start_job


def assert_learns_to_look_up(job):
    before, after = series(job, "validation/accuracy")
    assert before < 0.5
    assert after > 0.8
    assert series(job, "validation/avg_turns_per_sample")[-1] > 1.9
    assert set(series(job, "train/num_environment_failures")) == {0}


def assert_first_step_agrees_with_transformers(job, folder):
    tokenizer, model = AutoTokenizer.from_pretrained(folder), LlamaForCausalLM.from_pretrained(folder)
    samples = read_lines(job.log_folder / "train_data_step1.jsonl")
    well_formed = 0
    for sample in samples:
        ids, mask = torch.tensor(sample["token_ids"]), torch.tensor(sample["token_loss_mask"])
        with torch.no_grad():
            expected = model(ids[None, :-1]).logits[0].log_softmax(-1).gather(1, ids[1:, None])[:, 0] * mask[1:]
        for field in ("generation_logprobs", "prev_logprobs"):
            assert sample[field][1:] == pytest.approx(expected.tolist(), abs=LOG_PROB_TOLERANCE)
        if [len(message["content"]) for message in sample["messages"]] == [1, len("<lookup>a</lookup>"), 1, 1]:
            well_formed += 1
            assert sample["token_ids"] == tokenizer.apply_chat_template(sample["messages"], return_dict=False)
            assert tokenizer.decode(ids[mask == 1]) == sample["response"] + "<|end|>"
    assert well_formed > len(samples) / 4


def test_a_tiny_model_learns_to_use_the_example_tool(start, dabbler):
    job = start("grpo").finish()
    assert_learns_to_look_up(job)
    assert_first_step_agrees_with_transformers(job, dabbler)
    assert set(series(job, "engine/preemptions")) == {0}


def soak(*values, **options):
    return pytest.param(*values, marks=pytest.mark.soak, **options)


@pytest.mark.parametrize(
    ("algorithm", "overrides"),
    [
        pytest.param("grpo", [*ASYNC, *separate(1)], id="asynchronous-separate"),
        soak("grpo", ASYNC, id="asynchronous-colocated"),
        soak("ppo", CRITIC, id="ppo"),
    ],
)
def test_it_learns_in_other_settings(start, algorithm, overrides):
    assert_learns_to_look_up(start(algorithm, *overrides).finish())


@pytest.mark.parametrize(
    "layout",
    [
        pytest.param([], id="one-rank"),
        soak(["cluster.gpus_per_node=4", "policy.dtensor_cfg.tensor_parallel_size=2"], id="data-and-tensor"),
    ],
)
def test_conversations_that_lose_their_pages_are_recomputed(start, dabbler, layout):
    job = start("grpo", "grpo={max_num_steps:2,val_at_start:false,val_at_end:false}", *layout, SMALL_CACHE).finish()
    assert job.metrics[0]["engine/preemptions"] > 0
    assert_first_step_agrees_with_transformers(job, dabbler)


@pytest.mark.soak
def test_conversations_outlive_their_generator(start):
    job = start("grpo", *ASYNC, *separate(2), restarts=True)
    job.wait_for_steps(5)
    os.kill(job.worker_pids()[-1], signal.SIGKILL)
    job.finish()
    assert "Going on without generator" in job.stderr
    assert "Restarting" not in job.stderr
    assert_learns_to_look_up(job)


def test_a_tool_that_keeps_failing_stops_the_job(start, tmp_path):
    (tmp_path / "broken.py").write_text("def step(turn):\n    return turn['row']['tabel']\n")
    job = start("grpo", f"env.lookup.python='{tmp_path}/broken.py:step'", "grpo.val_at_start=false").finish(1)
    assert "env.lookup keeps failing" in job.status["error"]
    assert "KeyError: 'tabel'" in job.stderr
    assert "s/step" not in job.stderr
