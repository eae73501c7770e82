"""Breaks one part of a cluster while a job runs, and checks that the job ends as if nothing had happened."""

import contextlib
import itertools
import os
import random
import shutil
import signal
import time
from datetime import datetime
from pathlib import Path

from tests.support.clusters import Cluster
from tests.support.launches import Launch, wait_until
from tests.support.networks import Switch
from tests.support.resumes import assert_same_end, outcomes, statuses, write_job

SIGNALS = {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}
KINDS = [f"{how}-{part}" for how in SIGNALS for part in ("worker", "driver", "agent", "node", "controller")]
KINDS.append("cut-network")
MOMENTS = ["start", "step", "save", "export"]

# A job runs on through these until a time-out ends it, so it needs the steps to last that long.
UNNOTICED = ("freeze-agent", "kill-controller", "freeze-controller", "cut-network")
FEW_STEPS = 6
MANY_STEPS = 50


class Jobs:
    """Writes one job again and again, and knows how it ends when nothing breaks."""

    def __init__(self, reins: Path, model: Path, folder: Path):
        self._reins = reins
        self._model = model
        self._folder = folder
        self._numbers = itertools.count()

    def write(self, steps: int = FEW_STEPS) -> Path:
        return write_job(self._folder / f"job{next(self._numbers)}", self._model, "grpo", steps)

    def assert_unharmed(self, folder: Path, steps: int = FEW_STEPS) -> None:
        unbroken = self._folder / f"unbroken{steps}"
        if not unbroken.exists():
            Launch(self._reins, unbroken, ["run", write_job(unbroken, self._model, "grpo", steps)], {}).finish()
        assert_same_end(folder, unbroken)
        assert "finished" in outcomes(folder)
        for status in statuses(folder):
            assert status.get("error") if status["status"] == "failed" else status["status"] == "finished"
            assert status["status"] == "failed" or status["steps"] == steps


def send(number: int, *pids: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def attempt_pids(cluster: Cluster) -> tuple[int, int]:
    """The driver and the worker of the cluster's one running job."""
    wait_until(cluster.worker_pids, "a worker")
    (driver,), (worker,) = cluster.driver_pids(), cluster.worker_pids()
    return driver, worker


def hold_at(moment: str, driver: int, folder: Path, steps: int, chance: random.Random) -> bool:
    """Freezes the driver at a random time of that kind. False, and it runs on, if the job was too quick."""

    def wait_for(pattern: str) -> None:
        while not any(folder.glob(pattern)) and Path(f"/proc/{driver}").exists():
            time.sleep(0.0005)

    if moment == "start":
        time.sleep(chance.uniform(0, 1))
    elif moment == "export":
        wait_for(f"checkpoints/step_{steps}")
    else:
        wait_for(f"logs/exp_001/train_data_step{chance.randint(1, FEW_STEPS - 2)}.jsonl")
        if moment == "save":
            wait_for("checkpoints/tmp_step_*")
        time.sleep(chance.uniform(0, 0.005 if moment == "save" else 0.1))
    send(signal.SIGSTOP, driver)
    if outcomes(folder) in ([], ["running"]) and (moment != "save" or any(folder.glob("checkpoints/tmp_step_*"))):
        return True
    send(signal.SIGCONT, driver)
    return False


def submit_and_hold(cluster: Cluster, jobs: Jobs, moment: str, steps: int, chance: random.Random):
    """Returns the job's id and folder, and the process ids of its driver, which is frozen, and its worker."""
    for _ in range(20):
        recipe = jobs.write(steps)
        job = cluster.submit(recipe, "--config-only")
        driver, worker = attempt_pids(cluster)
        if hold_at(moment, driver, recipe.parent, steps, chance):
            return job, recipe.parent, driver, worker
        cluster.run("wait", job)
    raise AssertionError(f"every job was past its {moment} before it could be held")


def logged_at(program: Launch, words: str) -> float:
    """Waits for a line with these words, and returns the end of the second that its timestamp names."""
    program.wait_for(lambda: words in program.stderr, f"it logged: {words}")
    line = next(line for line in program.stderr.splitlines() if words in line)
    return datetime.fromisoformat(line.partition("  ")[0]).timestamp() + 1


def wait_for_no_attempt(cluster: Cluster) -> None:
    wait_until(lambda: not cluster.worker_pids() | cluster.driver_pids(), "every driver and worker to end")


def remove_stray_files(folder: Path) -> None:
    """A replaced worker may write in its private folder, which nothing reads and the next launch removes."""
    for stray in folder.glob("checkpoints/tmp_step_*"):
        shutil.rmtree(stray)


def assert_survives(cluster: Cluster, jobs: Jobs, kind: str, moment: str, seed: int, *options: str) -> float:
    """`options` are the controller's. Returns the seconds from the fault to the log line that reports it."""
    how, part = kind.split("-")
    steps = MANY_STEPS if kind in UNNOTICED else FEW_STEPS
    chance = random.Random(seed)
    with contextlib.ExitStack() as stack:
        near, far, listen = [], [], []
        if how == "cut":
            switch = stack.enter_context(Switch())
            host = switch.add_host()
            near, far, listen = switch.head.prefix, host.prefix, [f"--listen={switch.head.address}:0"]
        controller = cluster.start_controller(*options, *listen, prefix=near)
        agent = cluster.start_agent("a", prefix=far)
        job, folder, driver, worker = submit_and_hold(cluster, jobs, moment, steps, chance)

        victims = {
            "worker": [worker],
            "driver": [driver],
            "agent": [agent.process.pid],
            "node": [agent.process.pid, driver, worker],
            "controller": [controller.process.pid],
            "network": [],
        }[part]
        broken_at = time.time()
        if how == "cut":
            host.set_link("down")
        else:
            send(SIGNALS[how], *victims)
        if driver not in victims:
            send(signal.SIGCONT, driver)

        if part == "controller":
            reported_at = logged_at(agent, "the controller at 127.0.0.1")
            cause = "has lost its controller"
            logged_at(agent, cause)
            wait_for_no_attempt(cluster)
            if how == "kill":
                cluster.restart_controller()
            else:
                send(signal.SIGCONT, *victims)
        elif part in ("worker", "driver"):
            cause = f"{part} (pid {victims[0]}) on a " + ("was killed" if how == "kill" else "answered no heartbeat")
            reported_at = logged_at(controller, cause)
        else:
            # A dead agent may be started again. Otherwise the job needs another node.
            cluster.start_agent(chance.choice("ab") if how == "kill" else "b", prefix=near, wait=False)
            cause = "on a was lost with its node"
            reported_at = logged_at(controller, cause)
            # The old attempt comes back while its successor starts or trains.
            time.sleep(chance.uniform(0, 1.5))
            if how == "cut":
                logged_at(agent, "has lost its controller")
                host.set_link("up")
            elif how == "freeze":
                send(signal.SIGCONT, *reversed(victims))
            if how != "kill":
                wait_until(lambda: cluster.nodes()["a"]["state"] == "ready", "the node to come back")

        cluster.run("wait", job)
        wait_for_no_attempt(cluster)
        restarts = cluster.status(job)["restarts"]
        if restarts == 0:  # The first attempt could do without what was broken.
            assert part == "controller" or (part, moment) == ("worker", "export")
        else:
            assert restarts == 1
            assert cause in cluster.log(job)
        cluster.shut_down()

    if kind == "freeze-node":
        remove_stray_files(folder)
    jobs.assert_unharmed(folder, steps)
    return reported_at - broken_at
