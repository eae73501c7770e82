"""Faults at random moments of a job's life, from its launch to its save. Every one must end it cleanly."""

import contextlib
import os
import random
import signal
import time
from pathlib import Path

import pytest
from safetensors import safe_open

from tests.support.launches import ENDLESS, IMPATIENT, NO_RESTARTS

pytestmark = pytest.mark.soak

FAULTS = [
    ("worker", signal.SIGKILL),
    ("worker", signal.SIGSTOP),
    ("driver", signal.SIGKILL),
    ("driver", signal.SIGSTOP),
    ("reins", signal.SIGKILL),
    ("group", signal.SIGINT),
    ("group", signal.SIGTERM),
]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(("target", "fault"), FAULTS)
def test_a_fault_at_any_moment_leaves_a_true_record_and_nothing_else(launch, tiny_recipe, target, fault, seed):
    run = launch("run", tiny_recipe, "grpo.max_num_steps=20", IMPATIENT, NO_RESTARTS)
    pids = {"worker": run.worker_pid(), "driver": run.driver_pid(), "reins": run.process.pid, "group": -run.process.pid}
    pid = pids[target]
    time.sleep(random.Random(seed).uniform(0, 1.5) ** 2)
    if abs(pid) in run.live_pids():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, fault)

    exit_status = run.finish(None).process.returncode
    status = run.status["status"] if (run.log_folder / "status.json").exists() else None
    if exit_status == 0:
        assert status == "finished" or (status == "stopped" and target == "group")
        # A stop between loading and the first step has nothing to save.
        assert (run.log_folder / "model").exists() == (run.status["steps"] > 0)
    elif exit_status == 1:
        # A driver may die between its last write and its exit.
        assert status in (None, "failed") or (status, target) == ("finished", "driver")
        assert ("before it began to train" if target == "group" else f"{target} (pid {pid})") in run.stderr
    else:
        assert (target, exit_status) == ("reins", -fault)
        assert status != "running"
    if (run.log_folder / "model").exists():
        assert safe_open(run.log_folder / "model" / "model.safetensors", "pt").keys()


def test_a_long_job_holds_its_memory_and_descriptors_steady(launch, tiny_recipe):
    run = launch("run", tiny_recipe, *ENDLESS, "+logger.max_sample_log_mib=0")

    def footprint(pid):
        process = Path(f"/proc/{pid}")
        resident_pages = int((process / "statm").read_text().split()[1])
        return resident_pages * os.sysconf("SC_PAGE_SIZE"), len(list((process / "fd").iterdir()))

    pids = run.process.pid, run.driver_pid(), run.worker_pid()
    run.wait_for_steps(200)
    early = [footprint(pid) for pid in pids]
    run.wait_for_steps(2000)
    for pid, (early_bytes, early_descriptors) in zip(pids, early, strict=True):
        late_bytes, late_descriptors = footprint(pid)
        assert late_bytes < early_bytes + 30 * 2**20
        assert late_descriptors <= early_descriptors + 2

    run.process.terminate()
    run.finish()
