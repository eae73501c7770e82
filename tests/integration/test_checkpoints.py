"""Stopping, killing and resuming `reins run`. With REINS_TEST_DEVICE=cuda, the jobs run on a GPU in bfloat16."""

import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.devices import DEVICE
from tests.support.launches import files_in
from tests.support.resumes import (
    STEPS_PER_EPOCH,
    VARIANTS,
    assert_same_end,
    assert_survives_kills,
    history,
    outcomes,
    write_job,
)

FORMAT_1 = Path(__file__).parent / "checkpoint_v1"

# A launch always takes one step, so with this it takes exactly one.
NO_TIME = "++checkpointing.checkpoint_must_save_by='00:00:00:00'"


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_job_stopped_within_an_epoch_and_at_its_end_ends_as_the_unbroken_one(
    launch, build_dir, tmp_path, tiny_llama, variant
):
    steps = 2 * STEPS_PER_EPOCH
    broken = tmp_path / "broken"
    recipe = write_job(broken, tiny_llama, variant, steps)
    for _ in range(STEPS_PER_EPOCH):
        launch("run", recipe, NO_TIME).finish()
    launch("run", recipe).finish()

    assert outcomes(broken) == ["deadline"] * STEPS_PER_EPOCH + ["finished"]
    metrics = history(broken)
    assert list(metrics) == list(range(steps + 1))
    assert metrics[steps]["train/grad_norm"] > 0
    if variant == "grpo":  # A reference that was copied from the resumed policy would give 0.
        assert metrics[STEPS_PER_EPOCH + 1]["train/kl_penalty"] > 0
    if "dynamic" in variant:
        assert any(line.get("train/dynamic_sampling_num_gen_batches", 0) > 1 for line in metrics.values())
    launch("run", write_job(tmp_path / "unbroken", tiny_llama, variant, steps)).finish()
    assert_same_end(broken, tmp_path / "unbroken")
    if DEVICE != "cpu" or variant == "ppo":
        saved = broken / "checkpoints" / f"step_{steps}"
        subprocess.run([build_dir / "tests/bin/resave_probe", saved, tmp_path / "again"], check=True)
        state = {
            name: hash(content)
            for name, content in files_in(saved).items()
            if name.endswith((".safetensors", "progress.json"))
        }
        assert {name: hash(content) for name, content in files_in(tmp_path / "again").items()} == state != {}


def test_a_job_killed_three_times_ends_as_the_unbroken_one(launch, tmp_path, tiny_llama):
    assert_survives_kills(launch, tmp_path, tiny_llama, "ppo", ["save", "step", "save"], seed=0)


def test_signals_save_and_stop_and_a_second_job_is_kept_out(launch, tmp_path, tiny_llama):
    broken = tmp_path / "broken"
    recipe = write_job(broken, tiny_llama, "grpo", 1000)
    never = "checkpointing.save_period=1000"
    for number in (signal.SIGTERM, signal.SIGINT):
        run = launch("run", recipe, never)
        run.wait_for(lambda run=run: "s/step" in run.stderr, "a step")
        run.signal_group(signal.SIGSTOP)
        assert f"in use by another job (process {run.driver_pid()} " in launch("run", recipe).finish(2).stderr
        run.signal_group(signal.SIGCONT)
        run.signal_group(number)
        run.finish()
        assert (broken / "checkpoints" / f"step_{max(history(broken))}").exists()

    last = f"grpo.max_num_steps={max(history(broken)) + 1}"
    assert "grpo.max_num_steps: 1000 -> " in launch("run", recipe, never, last).finish().stderr
    assert "already finished" in launch("run", recipe, never, last).finish().stderr
    assert outcomes(broken) == ["stopped", "stopped", "finished", "finished"]
    launch("run", write_job(tmp_path / "unbroken", tiny_llama, "grpo", 1000), never, last).finish()
    assert_same_end(broken, tmp_path / "unbroken")


def test_another_algorithm_or_model_is_refused(launch, tmp_path, tiny_llama):
    model = shutil.copytree(tiny_llama, tmp_path / "model")
    launch("run", write_job(tmp_path, model, "sft", 1)).finish()
    assert "another algorithm" in launch("run", write_job(tmp_path, model, "ppo", 2)).finish(2).stderr

    shutil.copy(tmp_path / "logs/exp_001/model/model.safetensors", model)
    assert "another model" in launch("run", write_job(tmp_path, model, "sft", 2)).finish(2).stderr

    launch("run", write_job(tmp_path, model, "ppo", 2), "++checkpointing.allow_changes=true").finish()
    assert (tmp_path / "checkpoints/step_2/value").exists()


def test_a_checkpoint_of_format_1_still_exports_and_resumes(launch, tmp_path):
    """The folder is what Reins 0.1.0 wrote, and must never be made anew: users have checkpoints like it."""
    job = shutil.copytree(FORMAT_1, tmp_path / "job")
    launch("export", job / "checkpoints/step_1", tmp_path / "exported").finish()

    def losses(name):
        run = launch("run", job / "recipe.yaml", f"++checkpointing.checkpoint_dir={job / name}").finish()
        return [line["train/loss"] for line in run.metrics]

    # Step 2 shows the weights and the data position, and step 3 the optimizer. Another CPU rounds otherwise.
    assert losses("checkpoints") == pytest.approx(losses("fresh")[1:], rel=1e-4)
