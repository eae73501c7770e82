"""What a job does when one of its processes dies, freezes or is asked to stop."""

import os
import signal
import time

import pytest

from tests.launches import ENDLESS, wait_until

IMPATIENT = "--heartbeat-timeout=3"


@pytest.fixture
def training(launch, tiny_recipe):
    def start(*arguments):
        run = launch("run", tiny_recipe, *ENDLESS, *arguments)
        run.wait_for_steps(1)
        return run

    return start


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSEGV])
def test_a_dead_worker_fails_the_job_by_name(training, fault):
    run = training()
    worker = run.worker_pid()
    os.kill(worker, fault)

    cause = f"reins-worker (pid {worker}) was killed by {fault.name}"
    assert cause in run.finish(1).stderr
    assert run.status["status"] == "failed"
    assert cause in str(run.status)


def test_a_frozen_worker_is_killed_and_named(training):
    run = training(IMPATIENT)
    worker = run.worker_pid()
    os.kill(worker, signal.SIGSTOP)

    assert f"reins-worker (pid {worker}) answered no heartbeat" in run.finish(1).stderr
    assert run.status["status"] == "failed"


def test_the_worker_of_a_dead_controller_ends_and_says_why(training):
    run = training()
    run.process.kill()
    assert "has lost its controller" in run.finish(-signal.SIGKILL).stderr


def test_a_worker_that_is_orphaned_while_it_starts_cleans_up(launch, tiny_recipe):
    run = launch("run", tiny_recipe, *ENDLESS)
    run.worker_pid()
    run.process.kill()
    assert "has lost its controller" in run.finish(-signal.SIGKILL).stderr


def test_the_worker_of_a_frozen_controller_ends_and_the_woken_controller_fails(training):
    run = training(IMPATIENT)
    worker = run.worker_pid()
    run.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: worker not in run.live_pids(), "the worker to end")
    assert "has lost its controller: no heartbeat" in run.stderr
    assert not list(run.temporary.iterdir())

    run.process.send_signal(signal.SIGCONT)
    assert run.finish(1).status["status"] == "failed"


def test_a_job_that_is_suspended_whole_goes_on(training):
    run = training(IMPATIENT)
    run.signal_group(signal.SIGSTOP)
    time.sleep(5)
    run.signal_group(signal.SIGCONT)

    run.wait_for_steps(len(run.metrics) + 10)
    run.process.terminate()
    assert run.finish().status["status"] == "stopped"


@pytest.mark.parametrize(
    ("target", "request_to_stop"),
    [("group", signal.SIGINT), ("group", signal.SIGTERM), ("reins", signal.SIGTERM), ("worker", signal.SIGTERM)],
)
def test_a_signal_saves_and_stops(training, target, request_to_stop):
    run = training()
    os.kill({"group": -run.process.pid, "reins": run.process.pid, "worker": run.worker_pid()}[target], request_to_stop)

    assert run.finish().status["status"] == "stopped"
    assert (run.log_folder / "model" / "model.safetensors").exists()


def test_a_second_ctrl_c_does_not_wait_for_the_step(training):
    run = training("--heartbeat-timeout=3600")
    os.kill(run.worker_pid(), signal.SIGSTOP)  # So that the step cannot end.
    run.signal_group(signal.SIGINT)
    run.wait_for(lambda: "Stopping after this step" in run.stderr, "the notice")
    time.sleep(0.5)
    run.signal_group(signal.SIGINT)

    assert "ended at once" in run.finish(1).stderr
    assert run.status["status"] == "failed"
    assert not (run.log_folder / "model").exists()
