"""Jobs on several ranks, through the command line. With REINS_TEST_DEVICE=cuda the ranks share one GPU, over NCCL."""

import os
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.support.devices import DEVICE, ON_GPU, SHARING, layout, separate
from tests.support.launches import ENDLESS, NO_RESTARTS
from tests.support.resumes import assert_same_end, history, write_job

# Ranks add in another order. On a GPU they also round what they exchange to bfloat16.
TOLERANCE = 3e-2 if ON_GPU else 1e-4
SAME_LOG_PROBS = pytest.approx(1, abs=2e-2 if ON_GPU else 1e-4)
STEPS = 3


@pytest.fixture
def run(launch, tiny_llama, tmp_path):
    """run(NAME, VARIANT, OVERRIDE...) runs or resumes the job in the folder NAME, and returns that folder."""

    def finish(name: str, variant: str, *overrides: str) -> Path:
        recipe = write_job(tmp_path / name, tiny_llama, variant, STEPS)
        launch("run", recipe, NO_RESTARTS, "checkpointing.keep_top_k=null", *SHARING, *overrides).finish()
        return tmp_path / name

    return finish


def series(folder: Path, name: str) -> list[float]:
    values = [metrics[name] for _, metrics in sorted(history(folder).items()) if name in metrics]
    assert values, name
    return values


def rewind(finished: Path, copy: Path) -> None:
    """Leaves `copy` as if the job had been killed in its last step."""
    shutil.copytree(finished, copy)
    shutil.rmtree(copy / "checkpoints" / f"step_{STEPS}")


def soak(*values):
    return pytest.param(*values, marks=pytest.mark.soak)


@pytest.mark.parametrize(
    ("variant", "layouts"),
    [
        ("sft", [(2, 1, 2)]),
        ("dpo", [(4, 2, 1)]),
        *(soak(v, [(3, 1, 1), (2, 2, 1), (2, 1, 2), (4, 1, 2), (4, 2, 2)]) for v in ("sft", "dpo", "rm")),
    ],
)
def test_supervised_losses_are_those_of_one_rank(run, variant, layouts):
    alone = history(run("alone", variant))
    for sizes in layouts:
        spread = history(run("x".join(map(str, sizes)), variant, *layout(*sizes)))
        assert spread.keys() == alone.keys()
        for step, metrics in alone.items():
            # An accuracy flips with the sign of a rounding error while a pair's rewards are equal.
            expected = {name: value for name, value in metrics.items() if "accuracy" not in name}
            assert spread[step].keys() == metrics.keys()
            assert {name: spread[step][name] for name in expected} == pytest.approx(
                expected, rel=TOLERANCE, abs=TOLERANCE
            )


@pytest.mark.parametrize(
    ("variant", "overrides"),
    [
        ("grpo", layout(4, context=2)),
        ("ppo", layout(2, tensor=2) + layout(2, context=2, of="value")),
        ("grpo", layout(4, tensor=2) + separate(2, tensor=1)),
        ("grpo-lora", [*layout(3), *separate(2, tensor=2), "policy.dtensor_cfg.lora_cfg.dropout=0"]),
        soak("grpo", layout(4, tensor=2, context=2)),
        soak("grpo-dynamic-sampling", layout(3)),
        soak("ppo", layout(4, context=2) + layout(4, tensor=2, of="value")),
        soak("ppo", layout(4) + layout(4, tensor=2, of="value") + separate(2, tensor=2)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_generators_and_trainers_agree_after_every_update(run, variant, overrides):
    folder = run("job", variant, "policy.optimizer.kwargs.lr=1e-2", *overrides)
    errors = series(folder, "train/token_mult_prob_error")
    assert errors == [SAME_LOG_PROBS] * len(errors)
    assert max(series(folder, "train/grad_norm")[:-1]) > 0


@pytest.mark.parametrize(
    ("student", "teacher"), [((2, 1, 1), (2, 2, 1)), soak((4, 2, 2), (4, 1, 1)), soak((4, 2, 1), (4, 1, 2))]
)
def test_a_teacher_with_another_layout_gives_the_loss_of_one_rank(run, student, teacher):
    alone = run("alone", "distillation", "distillation.max_num_steps=1")
    spread = run("spread", "distillation", *layout(*student), *layout(*teacher, of="teacher"))
    assert len(series(spread, "train/loss")) == STEPS
    # Draws are keyed, so nearly all samples of the first step are the same.
    assert series(spread, "train/loss")[0] == pytest.approx(series(alone, "train/loss")[0], rel=0.05)


@pytest.mark.parametrize(
    ("variant", "overrides"),
    [("grpo", layout(4, tensor=2)), soak("ppo", layout(4) + separate(2, tensor=1)), soak("sft-lora", layout(4, 1, 2))],
    ids=["grpo", "ppo-separate", "sft-lora"],
)
def test_a_run_repeats_and_resumes_bit_for_bit(run, tmp_path, variant, overrides):
    # With a cache this small, groups wait for room.
    small = ["++policy.generation.kv_cache_tokens=1024", "policy.generation.max_new_tokens=6"]
    tight = [] if variant == "sft-lora" else [*small, f"{variant}.num_prompts_per_step=5"]
    first = run("first", variant, *overrides, *tight)
    assert_same_end(run("second", variant, *overrides, *tight), first)
    rewind(first, tmp_path / "resumed")
    assert_same_end(run("resumed", variant, *overrides, *tight), first)


def state(folder: Path, step: int) -> dict[str, torch.Tensor]:
    root = folder / "checkpoints" / f"step_{step}"
    files = sorted(root.rglob("*.safetensors"))
    return {f"{f.parent.relative_to(root)}/{name}": tensor for f in files for name, tensor in load_file(f).items()}


def test_a_checkpoint_of_four_ranks_resumes_on_any_layout(run, tmp_path):
    four = run("four", "sft", *layout(4))
    before, after = state(four, STEPS - 1), state(four, STEPS)
    assert {Path(name).parent.name for name in after} >= {"weights", "mean", "variance"}
    for name, sizes in {"one": (1, 1), "two-by-two": (4, 2)}.items():
        rewind(four, tmp_path / name)
        shutil.rmtree(tmp_path / name / "logs")
        resumed = run(name, "sft", *layout(*sizes))
        assert series(resumed, "train/loss") == pytest.approx(series(four, "train/loss")[-1:], rel=TOLERANCE)
        found = state(resumed, STEPS)
        assert found.keys() == after.keys()
        for tensor, expected in after.items():
            # Against the step's own change, which any state that was lost would dwarf.
            assert (found[tensor] - expected).norm() <= 10 * TOLERANCE * (expected - before[tensor]).norm(), tensor


def test_a_generator_killed_during_a_broadcast_does_not_stop_the_trainers(launch, tiny_recipe):
    # Many small updates, so that generators are idle for most of a step.
    slow_training = ("policy.train_global_batch_size=2", "++checkpointing.enabled=false", f"cluster.device={DEVICE}")
    job = launch("run", tiny_recipe, *ENDLESS, NO_RESTARTS, *SHARING, *slow_training, *layout(3), *separate(2, 1))
    job.wait_for_steps(2)
    generator = job.worker_pids()[-1]

    def freeze_in_training() -> bool:
        """If the step still ends, the next one's broadcast has begun, and waits for the generator."""
        job.wait_for_steps(steps := len(job.metrics) + 1)
        seconds = job.metrics[-1]["timing/train/total_step_time"]
        time.sleep(seconds / 2)
        os.kill(generator, signal.SIGSTOP)
        time.sleep(min(1 + 2 * seconds, 10))
        if len(job.metrics) <= steps:
            os.kill(generator, signal.SIGCONT)
        return len(job.metrics) > steps

    assert any(freeze_in_training() for _ in range(10))
    os.kill(generator, signal.SIGKILL)
    job.wait_for_steps(len(job.metrics) + 3)
    job.signal_group(signal.SIGINT)
    job.finish(None)

    assert "killed by SIGKILL" in job.stderr
    assert "Handing out again" not in job.stderr
    assert job.status["status"] == "stopped"
    assert [line["train/token_mult_prob_error"] for line in job.metrics[-3:]] == [SAME_LOG_PROBS] * 3
