"""deploy/slurm/reins.sbatch under a real Slurm."""

import json
import os
import shutil
import signal
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pytest

from tests.support.launches import read_lines, wait_until
from tests.support.paths import ROOT
from tests.support.resumes import assert_same_end, write_job
from tests.support.slurms import Slurm

pytestmark = pytest.mark.soak

SCRIPT = ROOT / "deploy" / "slurm" / "reins.sbatch"
ENDLESS = ("sft.max_num_steps=1000000", "sft.max_num_epochs=1000000")
# So that the only saves are those which the script brings about.
RARE_SAVES = ("checkpointing.save_period=1000000", "sft.val_period=1000000")
# Of seconds each, so that Slurm has sent all its signals before one ends.
SLOW_STEPS = (
    "grpo.max_num_steps=1000",
    "grpo.num_generations_per_prompt=960",
    "grpo.val_period=1000",
    "checkpointing.save_period=1000",
)


@dataclass
class Batch:
    slurm: Slurm
    folder: Path
    id: str

    @property
    def output(self) -> str:
        path = self.folder / f"slurm-{self.id}.out"
        return path.read_text() if path.exists() else ""

    def statuses(self) -> list[dict]:
        return [json.loads(path.read_text()) for path in sorted(self.folder.glob("logs/exp_*/status.json"))]

    def wait_for_a_step(self, launch: int) -> int:
        path = self.folder / f"logs/exp_{launch:03}/metrics.jsonl"

        def steps() -> list[int]:
            return [line["step"] for line in read_lines(path) if line["step"] > 0] if path.exists() else []

        wait_until(lambda: steps() or not self.slurm.run("squeue", "-h", "-j", self.id), "a step")
        assert steps(), self.output
        return steps()[0]

    def assert_ends(self, state: str, restarts: int) -> None:
        shown = self.slurm.wait_for_end(self.id)
        assert (shown["JobState"], int(shown["Restarts"])) == (state, restarts), self.output
        wait_until(lambda: not self.slurm.job_processes(), "the job's processes to end")


@pytest.fixture
def sbatch(build_dir, tiny_llama, tmp_path):
    if os.geteuid() != 0 or not shutil.which("/usr/sbin/slurmctld"):
        pytest.skip("needs root, and Debian's slurm-wlm")
    slurm = Slurm()

    def submit(options: str, *overrides: str, margin: int = 1, variant: str = "sft", **environment: str) -> Batch:
        folder = tmp_path / "a job"
        recipe = write_job(folder, tiny_llama, variant, steps=3)
        environment |= {"REINS": str(build_dir / "bin" / "reins"), "REINS_SAVE_MARGIN": str(margin)}
        command = ("sbatch", "--parsable", *options.split(), SCRIPT, recipe, *overrides)
        return Batch(slurm, folder, slurm.run(*command, cwd=folder, REINS_AGENT_OPTIONS="--cpu", **environment))

    try:
        slurm.start()
        yield submit
    finally:
        slurm.clean_up()


def test_finishes_across_two_allocations_with_the_unbroken_weights(sbatch, launch, tiny_llama, tmp_path):
    length = ("sft.max_num_steps=500", "sft.max_num_epochs=1000000", *RARE_SAVES)
    batch = sbatch("--nodes=2 --time=1 --signal=B:USR1@0", "cluster.num_nodes=1", *length, margin=45)
    batch.wait_for_a_step(launch=1)
    # However fast this machine is, the job is unfinished at its deadline, and then restarts.
    (worker,) = (pid for pid, words in batch.slurm.job_processes().items() if words[0].endswith("reins-worker"))
    os.kill(worker, signal.SIGSTOP)
    deadline = datetime.fromisoformat(batch.slurm.show(batch.id)["EndTime"]).timestamp() - 45
    batch.slurm.run("scontrol", "update", f"JobId={batch.id}", "TimeLimit=5")  # For the second allocation.
    wait_until(lambda: time.time() > deadline, "the deadline")
    os.kill(worker, signal.SIGKILL)

    batch.assert_ends("COMPLETED", restarts=1)
    ends = [(status["status"], status["steps"]) for status in batch.statuses()]
    assert ends[1:] == [("deadline", 1), ("finished", 500)]
    launch("run", write_job(tmp_path / "unbroken", tiny_llama, "sft", steps=3), *length).finish()
    assert_same_end(batch.folder, tmp_path / "unbroken")


def test_saves_and_requeues_when_signalled_and_stays_cancelled(sbatch):
    batch = sbatch("--time=10", *ENDLESS, *RARE_SAVES)
    batch.wait_for_a_step(launch=1)
    # The script's own --signal now falls due, long before the deadline that it took at the start.
    batch.slurm.run("scontrol", "update", f"JobId={batch.id}", "TimeLimit=5")
    assert batch.wait_for_a_step(launch=2) == batch.statuses()[0]["steps"] + 1
    assert "about to end" in batch.output

    batch.slurm.run("scancel", batch.id)
    batch.assert_ends("CANCELLED", restarts=1)
    assert [status["status"] for status in batch.statuses()] == ["stopped", "stopped"]


def test_spreads_a_job_over_its_nodes_and_saves_when_signalled(sbatch):
    separate = "++policy.generation.colocated={enabled:false,resources:{num_nodes:1}}"
    batch = sbatch("--nodes=2 --time=10", "grpo.max_num_steps=1000", separate, variant="grpo")
    batch.wait_for_a_step(launch=1)
    assert "Starting generator 1" in batch.output
    batch.slurm.run("scontrol", "update", f"JobId={batch.id}", "TimeLimit=5")
    assert batch.wait_for_a_step(launch=2) == batch.statuses()[0]["steps"] + 1
    assert batch.statuses()[0]["status"] == "stopped"


def test_loses_no_step_to_preemption(sbatch):
    batch = sbatch("--time=30", *SLOW_STEPS, variant="grpo")
    batch.wait_for_a_step(launch=1)
    batch.slurm.run("sbatch", "--partition=urgent", "--nodes=2", "--output=/dev/null", "--wrap=true")
    assert batch.wait_for_a_step(launch=2) == batch.statuses()[0]["steps"] + 1
    assert batch.statuses()[0]["status"] == "stopped"


def test_requeues_at_the_time_limit_if_all_warnings_were_missed(sbatch):
    batch = sbatch("--time=30 --signal=B:CONT@1", *SLOW_STEPS, variant="grpo")
    batch.wait_for_a_step(launch=1)
    batch.slurm.run("scontrol", "update", f"JobId={batch.id}", "EndTime=now+1")
    assert batch.wait_for_a_step(launch=2) == batch.statuses()[0]["steps"] + 1


def test_does_not_requeue_a_failed_job(sbatch):
    batch = sbatch("--time=30", "++checkpointing.metric_name=train:nonsense")
    batch.assert_ends("FAILED", restarts=0)
    assert batch.slurm.show(batch.id)["ExitCode"] == "2:0"
    assert "nonsense" in batch.output


def test_refuses_a_job_that_does_not_fit(sbatch):
    batch = sbatch("--time=30", "cluster.device=cuda")
    batch.assert_ends("FAILED", restarts=0)
    assert "does not fit this allocation" in batch.output


def test_gives_up_when_allocations_bring_no_checkpoint(sbatch, tmp_path):
    # The job waits to read its model's config for as long as nobody writes to the pipe.
    (tmp_path / "stuck").mkdir()
    os.mkfifo(tmp_path / "stuck" / "config.json")
    stuck = (f"policy.model_name={tmp_path / 'stuck'}", "--config-only")
    batch = sbatch("--time=5", *stuck, REINS_MAX_IDLE="2")
    batch.assert_ends("FAILED", restarts=1)
    assert "no new checkpoint in 2 allocations" in batch.output
