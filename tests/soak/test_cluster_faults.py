"""Every kind of fault in a cluster, at random times of a job's start, steps, saves and export."""

import ctypes
import itertools
import os
import random
import signal

import pytest

from tests.support.faults import FEW_STEPS, KINDS, MOMENTS, assert_survives, logged_at, send, submit_and_hold
from tests.support.launches import IMPATIENT

pytestmark = pytest.mark.soak

CASES = [(kind, moment, seed) for seed, (kind, moment) in enumerate(itertools.product(KINDS, MOMENTS), start=100)]
PTRACE_SEIZE = 0x4206


@pytest.mark.parametrize(("kind", "moment", "seed"), CASES)
def test_a_job_ends_as_the_unbroken_one(cluster, jobs, kind, moment, seed):
    assert_survives(cluster, jobs, kind, moment, seed, IMPATIENT)


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(KINDS, start=200)))
def test_the_default_timeout_reports_a_fault_within_30_seconds(cluster, jobs, seed, kind):
    seconds = assert_survives(cluster, jobs, kind, "step", seed)
    print(f"{kind} was reported within {seconds:.1f} s")
    assert seconds < 30


def test_a_worker_that_outlasts_sigkill_holds_its_device_but_not_its_job(cluster, jobs):
    controller = cluster.start_controller(IMPATIENT)
    cluster.start_agent("a")
    job, folder, driver, worker = submit_and_hold(cluster, jobs, "step", FEW_STEPS, random.Random(0))
    # Its agent hears nothing of its death until its tracer has, just as if it hung in the kernel.
    if ctypes.CDLL(None).ptrace(PTRACE_SEIZE, worker, None, None) != 0:
        send(signal.SIGCONT, driver)
        pytest.skip("this process may not trace its descendants")
    send(signal.SIGKILL, worker)
    try:
        send(signal.SIGCONT, driver)
        logged_at(controller, f"reins-worker (pid {worker}) on a answered no heartbeat")
        cluster.wait_for_state(job, "queued")
        assert "is still there" in cluster.log(job)
        assert cluster.status(job)["attempts"] == 1
    finally:
        os.waitpid(worker, 0)

    cluster.run("wait", job)
    jobs.assert_unharmed(folder)
