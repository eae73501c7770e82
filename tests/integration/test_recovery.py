"""What a cluster does about faults. tests/soak/test_cluster_faults.py has many more moments for each kind."""

import os
import random
import signal
import subprocess
import time

import pytest

from tests.support.faults import (
    FEW_STEPS,
    KINDS,
    assert_survives,
    attempt_pids,
    logged_at,
    remove_stray_files,
    send,
    submit_and_hold,
    wait_for_no_attempt,
)
from tests.support.launches import ENDLESS, IMPATIENT, NO_RESTARTS, files_in, read_lines, wait_until
from tests.support.resumes import outcomes


@pytest.fixture
def one_node(cluster):
    cluster.start_controller()
    cluster.start_agent("a")
    return cluster


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(KINDS)))
def test_a_fault_is_reported_and_the_job_ends_as_the_unbroken_one(cluster, jobs, seed, kind):
    assert_survives(cluster, jobs, kind, ["save", "step"][seed % 2], seed, IMPATIENT)


def test_a_replaced_attempt_that_wakes_in_its_save_damages_nothing(cluster, jobs):
    cluster.start_controller(IMPATIENT)
    agent = cluster.start_agent("a")
    job, folder, driver, worker = submit_and_hold(cluster, jobs, "save", FEW_STEPS, random.Random(0))
    send(signal.SIGSTOP, agent.process.pid, worker)
    cluster.start_agent("b")
    cluster.run("wait", job)
    saved = files_in(folder / "checkpoints")

    send(signal.SIGCONT, worker, driver)  # Their agent sleeps on, so nobody tells them that they were replaced.
    wait_until(lambda: driver not in cluster.driver_pids(), "the old driver to end")
    send(signal.SIGCONT, agent.process.pid)
    wait_until(lambda: cluster.nodes()["a"]["state"] == "ready", "the node to come back")
    wait_for_no_attempt(cluster)

    assert "saving step" in (folder / "logs/exp_001/status.json").read_text()
    remove_stray_files(folder)
    assert files_in(folder / "checkpoints") == saved
    assert cluster.status(job)["state"] == "finished"
    jobs.assert_unharmed(folder)


def test_a_second_controller_is_refused_and_a_quick_restart_disturbs_no_job(one_node, tiny_recipe):
    waiter = one_node.start("submit", tiny_recipe, *ENDLESS, "--wait")
    waiter.wait_for(lambda: "s/step" in waiter.stderr, "a step")
    job = int(waiter.stdout)
    pids = attempt_pids(one_node)
    credentials = one_node.credentials.read_bytes()

    assert (
        "in use by another controller" in one_node.start("controller", "--state-dir", one_node.state).finish(2).stderr
    )
    one_node.stop_controller(signal.SIGKILL)
    waiter.wait_for(lambda: "Waiting for it" in waiter.stderr, "it missed the controller")
    one_node.restart_controller()

    assert one_node.wait_for_step(job, one_node.status(job)["step"] + 5)["attempts"] == 1
    assert attempt_pids(one_node) == pids
    assert one_node.credentials.read_bytes() == credentials
    one_node.run("cancel", job)
    assert "cancelled" in waiter.finish(1).stderr


def test_running_and_queued_jobs_outlive_every_process(one_node, jobs):
    running, folder, driver, worker = submit_and_hold(one_node, jobs, "step", FEW_STEPS, random.Random(0))
    recipe = jobs.write()
    queued = one_node.submit(recipe)
    send(signal.SIGKILL, one_node.controller.process.pid, one_node.agents["a"].process.pid, driver, worker)

    assert "Picking up 1 running and 1 queued" in one_node.restart_controller().stderr
    one_node.start_agent("a")
    for job, place in ((running, folder), (queued, recipe.parent)):
        one_node.run("wait", job)
        jobs.assert_unharmed(place)
    assert outcomes(folder) == ["failed", "finished"]


def test_a_step_that_outlasts_both_timeouts_raises_no_alarm(cluster, tiny_recipe):
    cluster.start_controller(IMPATIENT)
    cluster.start_agent("a")
    huge = "grpo.num_generations_per_prompt=8192", "policy.generation.max_new_tokens=50"
    job = cluster.submit(tiny_recipe, *huge, "++cluster.stall_timeout_seconds=3", NO_RESTARTS)
    cluster.wait_for_job(job, lambda status: status["log_folder"], "its first step began")
    time.sleep(10)

    status = cluster.status(job)
    assert (status["state"], status["step"], status["last_fault"]) == ("running", 0, None)
    cluster.run("cancel", job, "--now")


def test_a_nan_loss_and_bad_data_fail_at_once(one_node, jobs):
    diverging = one_node.submit(jobs.write(), "policy.optimizer.kwargs.lr=1e30")
    recipe = jobs.write()
    (recipe.parent / "rows.jsonl").write_text('{"input": "Say 1", "output": "1"}\n{"input": \n')
    misread = one_node.submit(recipe, "--config-only")

    assert "not finite" in one_node.run("wait", diverging, exit_status=1).stderr
    assert "rows.jsonl" in one_node.run("wait", misread, exit_status=2).stderr
    assert [(job["state"], job["attempts"]) for job in one_node.jobs().values()] == [("failed", 1)] * 2


@pytest.mark.parametrize("most", [0, 2])
def test_max_restarts_bounds_a_job_whose_worker_keeps_dying(one_node, tiny_recipe, most):
    job = one_node.submit(tiny_recipe, *ENDLESS, f"++cluster.max_restarts={most}")
    killed = set()
    for _ in range(most + 1):
        wait_until(lambda: one_node.worker_pids() - killed, "another worker")
        (worker,) = one_node.worker_pids() - killed
        os.kill(worker, signal.SIGKILL)
        killed.add(worker)

    told = one_node.run("wait", job, exit_status=1).stderr
    assert f"reins-worker (pid {worker}) on a was killed by SIGKILL" in told
    assert ("all that cluster.max_restarts allows" in told) == (most > 0)
    status = one_node.status(job)
    assert (status["state"], status["attempts"], status["restarts"]) == ("failed", most + 1, most)


def test_a_restart_does_not_move_the_save_deadline(one_node, jobs):
    recipe = jobs.write(steps=1000)
    job = one_node.submit(recipe, "--config-only", "++checkpointing.checkpoint_must_save_by='00:00:00:04'")
    _, worker = attempt_pids(one_node)
    os.kill(worker, signal.SIGSTOP)
    time.sleep(4)
    os.kill(worker, signal.SIGKILL)

    assert one_node.wait_for_state(job, "deadline")["restarts"] == 1
    *_, metrics = sorted(recipe.parent.glob("logs/exp_*/metrics.jsonl"))
    assert sum("train/loss" in line for line in read_lines(metrics)) == 1  # As any launch takes, however late it is.


@pytest.fixture
def small_disk(cluster):
    cluster.state.mkdir()
    mounted = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=16m", "reins-test", cluster.state], capture_output=True
    )
    if mounted.returncode != 0:
        pytest.skip(f"cannot mount a tmpfs, which takes root: {mounted.stderr.decode()}")
    yield cluster.state
    subprocess.run(["umount", "--lazy", cluster.state], check=True)


def test_a_full_disk_under_the_controller_loses_no_job_and_ends_none(cluster, small_disk, jobs):
    controller = cluster.start_controller()
    cluster.start_agent("a")
    running, folder, driver, _ = submit_and_hold(cluster, jobs, "step", FEW_STEPS, random.Random(0))
    recipe = jobs.write()
    queued = cluster.submit(recipe)
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(16 << 20))
    send(signal.SIGCONT, driver)

    logged_at(controller, "no job can start or end until the job store can be written")
    assert outcomes(folder) == ["finished"]
    assert "disk is full" in cluster.run("submit", recipe, exit_status=1).stderr
    assert {id: job["state"] for id, job in cluster.jobs().items()}.items() >= {
        (running, "running"),
        (queued, "queued"),
    }

    (small_disk / "filler").unlink()
    cluster.run("wait", queued)
    cluster.restart_controller(signal.SIGKILL)
    assert max(cluster.jobs()) == queued
    assert {(job["state"], job["attempts"]) for job in cluster.jobs().values()} == {("finished", 1)}
    jobs.assert_unharmed(folder)
    jobs.assert_unharmed(recipe.parent)
