"""Starts a controller and agents as an operator would, and runs the job commands against them."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

from tests.support.launches import PATIENCE_SECONDS, Launch, wait_until

# Every process inherits it, whatever group or parent it ends up with.
MARK = "REINS_TEST_CLUSTER"


def marked_processes(mark: str) -> dict[int, list[str]]:
    """The command line of each live process that has this value for MARK, by process id."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"{MARK}={mark}".encode() in (folder / "environ").read_bytes().split(b"\0"):
                found[int(folder.name)] = os.fsdecode((folder / "cmdline").read_bytes()).split("\0")[:-1]
    return found


def kill_marked(mark: str) -> None:
    for pid in marked_processes(mark):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


class Cluster:
    """Commands run in `work`, so a job's logs and checkpoints go there unless its recipe says otherwise.

    A `prefix`, such as ["ip", "netns", "exec", NAME], must replace itself with the command that follows it.
    """

    def __init__(self, reins: Path, folder: Path):
        self.reins = reins
        self.folder = folder
        self.state = folder / "state"
        self.credentials = self.state / "credentials.json"
        self.work = folder / "work"
        self.work.mkdir()
        self.controller: Launch | None = None
        self.agents: dict[str, Launch] = {}
        self._mark = uuid.uuid4().hex
        self._environment = {MARK: self._mark, "REINS_CREDENTIALS": str(self.credentials), "OMP_NUM_THREADS": "1"}
        self._controller_start = ((), ())
        self._launches: list[Launch] = []

    def start(self, *arguments, prefix=(), **environment) -> Launch:
        """Any command of `reins`, in the background and in a new folder."""
        folder = Path(tempfile.mkdtemp(prefix=f"{arguments[0]}-", dir=self.folder))
        program, *rest = map(str, [*prefix, self.reins, *arguments])
        self._launches.append(Launch(program, folder, rest, self._environment | environment))
        return self._launches[-1]

    def start_controller(self, *options, prefix=()) -> Launch:
        """Returns once it answers."""
        self._controller_start = (options, prefix)
        self.controller = self.start("controller", "--state-dir", self.state, *options, prefix=prefix)
        self.controller.wait_for(self.credentials.exists, "its credentials")
        self.controller.wait_for(lambda: self.run("nodes", exit_status=None).returncode == 0, "it answered")
        return self.controller

    def stop_controller(self, number: int = signal.SIGTERM) -> None:
        self.controller.process.send_signal(number)
        self.controller.process.wait(PATIENCE_SECONDS)

    def restart_controller(self, number: int = signal.SIGTERM) -> Launch:
        """On the same state, with the same options and prefix. The last one may have ended already."""
        self.stop_controller(number)
        options, prefix = self._controller_start
        return self.start_controller(*options, prefix=prefix)

    def start_agent(self, name: str, *options, devices: int = 1, prefix=(), wait: bool = True, **environment) -> Launch:
        """Offers CPU workers. With `wait`, returns once a node of this name is there and not lost."""
        arguments = ("agent", "--cpu", "--name", name, "--devices", devices, *options)
        agent = self.agents[name] = self.start(*arguments, prefix=prefix, **environment)
        if wait:
            agent.wait_for(lambda: self.nodes().get(name, {"state": "lost"})["state"] != "lost", "it joined")
        return agent

    def run(self, *arguments, exit_status: int | None = 0, prefix=None, **environment) -> subprocess.CompletedProcess:
        """A command, to its end. Unless given a prefix it takes the controller's, and so shares its network."""
        prefix = self._controller_start[1] if prefix is None else prefix
        result = subprocess.run(
            [*map(str, [*prefix, self.reins, *arguments])],
            cwd=self.work,
            env=os.environ | self._environment | environment,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=PATIENCE_SECONDS,
        )
        assert exit_status in (None, result.returncode), result.stderr
        return result

    def submit(self, *arguments, **environment) -> int:
        return int(self.run("submit", *arguments, **environment).stdout)

    def status(self, job: int) -> dict:
        return json.loads(self.run("status", job, "--json").stdout)

    def log(self, job: int) -> str:
        return self.run("logs", job).stdout

    def jobs(self) -> dict[int, dict]:
        return {job["id"]: job for job in json.loads(self.run("jobs", "--all", "--json").stdout)}

    def nodes(self) -> dict[str, dict]:
        return {node["name"]: node for node in json.loads(self.run("nodes", "--json").stdout)}

    def wait_for_job(self, job: int, condition, what: str) -> dict:
        """Returns the first status that meets the condition. Fails if the job ends without one."""
        status = {}

        def settled() -> bool:
            nonlocal status
            status = self.status(job)
            return condition(status) or status["state"] not in ("queued", "running")

        wait_until(settled, what)
        assert condition(status), f"job {job} ended before {what}:\n{self.log(job)}"
        return status

    def wait_for_state(self, job: int, state: str) -> dict:
        return self.wait_for_job(job, lambda status: status["state"] == state, f"it was {state}")

    def wait_for_step(self, job: int, step: int) -> dict:
        return self.wait_for_job(job, lambda status: status["step"] >= step, f"step {step}")

    def processes(self) -> dict[int, list[str]]:
        """The command line of every live process that the cluster started, or that those did, by process id."""
        return marked_processes(self._mark)

    def worker_pids(self) -> set[int]:
        return {pid for pid, words in self.processes().items() if words and Path(words[0]).name == "reins-worker"}

    def driver_pids(self) -> set[int]:
        return {pid for pid, words in self.processes().items() if words[1:2] == ["driver"]}

    def shut_down(self) -> None:
        """Ends the agents and then the controller, as an operator would, and checks that no process is left."""
        others = [launch for launch in self._launches if launch is not self.controller]
        for launches in (others, [self.controller] if self.controller else []):
            for launch in launches:
                launch.process.send_signal(signal.SIGCONT)
                launch.process.terminate()
            for launch in launches:
                launch.process.wait(PATIENCE_SECONDS)
        with contextlib.suppress(AssertionError):
            wait_until(lambda: not self.processes(), "orphans to end")
        assert not self.processes()

    def clean_up(self) -> None:
        kill_marked(self._mark)
        for launch in self._launches:
            launch.clean_up()
