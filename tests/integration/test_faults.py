"""What `reins run` does when one of its processes dies, freezes or is asked to stop."""

import os
import signal
import socket
import time
from pathlib import Path

import pytest

from tests.support.launches import ENDLESS, IMPATIENT, NO_RESTARTS, wait_until
from tests.support.resumes import outcomes

HOST = socket.gethostname()


@pytest.fixture
def training(launch, tiny_recipe):
    def start(*arguments, on_hang_up=signal.SIG_DFL):
        # Reins inherits this, and the tests may themselves be under nohup.
        ours = signal.signal(signal.SIGHUP, on_hang_up)
        run = launch("run", tiny_recipe, *ENDLESS, *arguments)
        signal.signal(signal.SIGHUP, ours)
        run.wait_for_steps(1)
        return run

    return start


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSEGV])
def test_a_dead_worker_fails_the_job_by_name(training, fault):
    run = training(NO_RESTARTS)
    worker = run.worker_pid()
    os.kill(worker, fault)

    cause = f"reins-worker (pid {worker}) on {HOST} was killed by {fault.name}"
    assert cause in run.finish(1).stderr
    assert run.status["status"] == "failed"
    assert cause in str(run.status)


def test_a_job_restarts_by_default_and_can_still_be_stopped(training):
    run = training()
    driver = run.driver_pid()
    os.kill(driver, signal.SIGKILL)
    run.wait_for(lambda: "s/step" in run.stderr.partition("Restarting from")[2], "a step after the restart")
    run.signal_group(signal.SIGINT)

    cause = f"the job's driver (pid {driver}) on {HOST} was killed by SIGKILL"
    assert cause in run.finish().stderr
    assert cause in run.status["error"]
    assert outcomes(run.folder) == ["failed", "stopped"]


def test_a_frozen_worker_is_killed_and_named(training):
    run = training(IMPATIENT, NO_RESTARTS)
    worker = run.worker_pid()
    os.kill(worker, signal.SIGSTOP)

    assert f"reins-worker (pid {worker}) on {HOST} answered no heartbeat" in run.finish(1).stderr
    assert run.status["status"] == "failed"


def test_the_processes_of_a_dead_controller_end_and_say_why(training):
    run = training()
    pids = run.driver_pid(), run.worker_pid()
    run.process.kill()

    run.finish(-signal.SIGKILL)
    for pid in pids:
        assert f"(pid {pid}) has lost its controller" in run.stderr
    assert run.status["status"] == "failed"


def test_a_worker_that_is_orphaned_while_it_starts_cleans_up(launch, tiny_recipe):
    run = launch("run", tiny_recipe, *ENDLESS)
    run.worker_pid()
    run.process.kill()
    assert "has lost its controller" in run.finish(-signal.SIGKILL).stderr


def test_the_processes_of_a_frozen_controller_end_and_are_not_blamed_when_it_wakes(training):
    run = training(IMPATIENT, NO_RESTARTS)
    run.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: run.live_pids() == {run.process.pid}, "the driver and the worker to end")
    assert "has lost its controller: no heartbeat" in run.stderr
    assert not list(run.temporary.iterdir())

    run.process.send_signal(signal.SIGCONT)
    assert run.finish(1).status["status"] == "failed"
    assert "has lost its controller" in run.stderr.splitlines()[-1]
    assert "exited" not in run.stderr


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
    [("group", number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    + [(target, signal.SIGTERM) for target in ("reins", "driver", "worker")],
)
def test_a_signal_saves_and_stops(training, target, request_to_stop):
    run = training()
    pids = {"group": -run.process.pid, "reins": run.process.pid, "driver": run.driver_pid(), "worker": run.worker_pid()}
    os.kill(pids[target], request_to_stop)

    assert run.finish().status["status"] == "stopped"
    assert (run.log_folder / "model" / "model.safetensors").exists()


def test_a_run_under_nohup_trains_on_after_a_hang_up(training):
    run = training(NO_RESTARTS, on_hang_up=signal.SIG_IGN)
    run.signal_group(signal.SIGHUP)

    run.wait_for_steps(len(run.metrics) + 50)
    assert run.status["status"] == "running"


def stuck_in_validation(tiny_recipe, folder: Path) -> list[str]:
    """Overrides for a reward that never answers."""
    (folder / "reward.py").write_text("import time\ndef score(turn):\n time.sleep(3600)\n")
    return [
        f"++data.validation={{dataset_name:ResponseDataset,data_path:{tiny_recipe.parent / 'questions.jsonl'}}}",
        "++data.default.env_name=mine",
        f"++env.mine.python={folder / 'reward.py'}:score",
        "++grpo.val_at_start=true",
    ]


def validation_seconds(cluster, job: int) -> float:
    return cluster.status(job).get("metrics", {}).get("timing/validation/total_validation_time", 0)


def test_a_validation_shows_its_time_so_far_and_the_one_at_the_start_is_not_waited_for(cluster, tiny_recipe, tmp_path):
    cluster.start_controller()
    cluster.start_agent("a")
    job = cluster.submit(tiny_recipe, *stuck_in_validation(tiny_recipe, tmp_path))
    wait_until(lambda: validation_seconds(cluster, job) > 1, "the validation's time")

    cluster.run("cancel", job)
    assert "Stopping" not in cluster.run("logs", "-f", job, exit_status=None).stdout
    assert cluster.status(job)["reason"] == "the job was stopped before it began to train"
    assert outcomes(cluster.work) == ["stopped"]


def test_a_validation_that_stands_still_gains_no_time(cluster, tiny_recipe, tmp_path):
    """The stall alert's limit is a multiple of that time, and would otherwise never be reached."""
    rows = tmp_path / "many.jsonl"
    rows.write_text("".join(f'{{"input": "Say {number}", "output": "3"}}\n' for number in range(200_000)))
    cluster.start_controller("--heartbeat-timeout", 600)
    cluster.start_agent("a")
    job = cluster.submit(
        tiny_recipe,
        f"++data.validation={{dataset_name:ResponseDataset,data_path:{rows}}}",
        "++grpo.val_at_start=true",
        "++grpo.max_val_samples=null",
        "++cluster.stall_timeout_seconds=600",
    )
    wait_until(lambda: validation_seconds(cluster, job) > 0, "the validation's time")
    (worker,) = cluster.worker_pids()
    os.kill(worker, signal.SIGSTOP)

    def holds_for_three_heartbeats() -> bool:
        before = validation_seconds(cluster, job)
        time.sleep(3)
        return validation_seconds(cluster, job) == before

    wait_until(holds_for_three_heartbeats, "the validation's time to stop")
    status = cluster.status(job)
    assert status["state"] == "running" and "validation/accuracy" not in status["metrics"]
    os.kill(worker, signal.SIGCONT)
    stopped_at = validation_seconds(cluster, job)
    wait_until(lambda: validation_seconds(cluster, job) > stopped_at, "the validation's time to go on")
    cluster.run("cancel", job)


def test_a_run_that_has_finished_does_not_wait_for_its_worker(launch, tiny_recipe, tmp_path):
    arguments = "run", tiny_recipe, f"++checkpointing.checkpoint_dir={tmp_path}", "--heartbeat-timeout=3600"
    launch(*arguments).finish()
    assert "already finished" in launch(*arguments).finish().stderr


def test_no_process_has_a_network_socket(training):
    run = training()
    descriptors = [path for pid in run.live_pids() for path in Path(f"/proc/{pid}/fd").iterdir()]
    sockets = {str(path.readlink()) for path in descriptors if path.is_socket()}
    local = {f"socket:[{line.split()[6]}]" for line in Path("/proc/net/unix").read_text().splitlines()}
    assert set() < sockets <= local
