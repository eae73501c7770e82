"""Sends a launch's log folder to W&B or MLflow, through their own clients. `reins` holds this file and runs it.

Standard input is a socket. It brings one line of JSON, the Setup, and its end says that the launch is over. Back go
lines of JSON, each a kind ("notice", "link" or "done") and a text. metrics.jsonl is the queue, so training never waits.

A client may hang or start processes, so it runs in a child, the sender, while this process keeps the time.
This runs on whatever Python the user has, from 3.9 on.
"""

from __future__ import annotations

import contextlib
import ctypes
import getpass
import json
import math
import os
import re
import select
import signal
import socket
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

POLL_SECONDS = 1.0
RETRY_SECONDS = 10.0
ORPHAN_SECONDS = 5.0  # To mark the run as failed, once `reins` has been killed.
ROWS_PER_CALL = 16
PR_SET_CHILD_SUBREAPER = 36
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}

Row = tuple[int, dict[str, float]]
Result = TypeVar("Result")


@dataclass
class Setup:
    service: str  # "wandb" or "mlflow"
    options: dict[str, Any]  # The config's logger.<service>
    folder: str
    run: str  # The same for each launch that goes on with one training run.
    continues: bool  # Whether an earlier launch may have made that run.
    patience: float  # Seconds that one call of the client may take, and that the end may.

    def config(self) -> dict[str, Any]:
        import yaml  # Both clients depend on it.

        return dict(yaml.safe_load(Path(self.folder, "config.yaml").read_bytes()))

    def status(self) -> str:
        return str(json.loads(Path(self.folder, "status.json").read_bytes())["status"])


class Link:
    """A process's socket to its parent."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection

    def say(self, kind: str, text: str = "") -> None:
        with contextlib.suppress(OSError):  # The parent may be dead.
            self.connection.sendall(json.dumps([kind, text[:4000]]).encode() + b"\n")

    def launch_is_over(self, wait: float = 0) -> bool:
        return bool(select.select([self.connection], [], [], wait)[0])

    def is_dead(self) -> bool:
        watch = select.poll()
        watch.register(self.connection, select.POLLHUP)
        return bool(watch.poll(0))


class MetricsTail:
    """Reads metrics.jsonl as it grows. Its last line may be written again with more in it."""

    def __init__(self, path: Path, start: int) -> None:
        self.path = path
        self.last_line_start = start
        self.last_line: dict[str, Any] = {}

    def read(self) -> list[Row]:
        rows: list[Row] = []
        with self.path.open("rb") as file:
            file.seek(self.last_line_start)
            while len(rows) < ROWS_PER_CALL:
                start = file.tell()
                try:
                    line = json.loads(file.readline())
                except ValueError:  # The end, or a line that is being written.
                    break
                known = self.last_line if start == self.last_line_start else {}
                new = {name: math.nan if value is None else value for name, value in line.items() if name not in known}
                new.pop("step", None)
                if new:
                    rows.append((line["step"], new))
                self.last_line_start, self.last_line = start, line
        return rows


class Wandb:
    def __init__(self, setup: Setup, link: Link) -> None:
        # These would describe this script and not the job.
        for name in ("WANDB__DISABLE_STATS", "WANDB__DISABLE_META", "WANDB__DISABLE_MACHINE_INFO"):
            os.environ.setdefault(name, "true")
        os.environ.setdefault("WANDB_INIT_TIMEOUT", "86400")  # Nothing waits for it.
        os.environ["WANDB_CONSOLE"] = "off"
        import wandb

        options = dict(setup.options)
        rewound = options.get("resume_from", "").partition("?")[0]
        options.setdefault("id", rewound or os.environ.get("WANDB_RUN_ID") or setup.run)
        if setup.continues:
            options.update(resume="allow", resume_from=None, fork_from=None)
        elif not (options.keys() & {"resume", "resume_from", "fork_from"} or "WANDB_RESUME" in os.environ):
            options["resume"] = "allow"
        self.run = wandb.init(**options, dir=setup.folder)
        self.run.config.update(setup.config(), allow_val_change=True)
        # W&B's own step may only rise, so it would drop the steps that a restart takes again.
        self.run.define_metric("step", hidden=True)
        self.run.define_metric("*", step_metric="step")
        link.say("link", f"{setup.folder}/wandb, offline" if self.run.offline else self.run.url or "")

    def log(self, rows: list[Row]) -> None:
        for step, metrics in rows:
            self.run.log({"step": step, **metrics})

    def finish(self, status: str) -> None:
        self.run.summary["reins.status"] = status
        self.run.finish(exit_code=int(status == "failed"))


def flatten(tree: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(tree, (dict, list)) and tree:
        for name, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from flatten(child, f"{prefix}{name}.")
    else:
        yield prefix[:-1], str(tree)


def mlflow_name(name: str) -> str:
    """MLflow takes few characters, and only names that would do as relative paths."""
    parts = re.sub(r"[^\w./ -]", "_", name)[:240].split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts)


class Mlflow:
    def __init__(self, setup: Setup, link: Link) -> None:
        # The client's own retries take minutes, and say nothing.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
        import mlflow

        self.mlflow = mlflow
        self.setup = setup
        self.link = link
        self.client = mlflow.MlflowClient(self.option("tracking_uri"))
        run = self.persist(self.open_run)
        self.run_id = run.info.run_id
        self.persist(lambda: self.record_config(run.data.params))
        link.say("link", f"run {run.info.run_name} ({self.run_id}) at {self.client.tracking_uri}")

    def option(self, name: str) -> Any:
        return self.setup.options.get(name) or os.environ.get(f"MLFLOW_{name.upper()}") or None

    def persist(self, call: Callable[[], Result]) -> Result:
        """Outlasts a server that is down, for as long as the launch does."""
        while True:
            try:
                return call()
            except self.mlflow.MlflowException as error:
                if error.get_http_status_code() < 500 or self.link.launch_is_over():
                    raise
                self.link.say("notice", f"cannot be reached, and is tried again until the job ends: {error}")
                self.link.launch_is_over(wait=RETRY_SECONDS)

    def experiment_id(self) -> Any:
        name = self.option("experiment_name")
        if name is None:
            return self.option("experiment_id") or "0"
        if self.client.get_experiment_by_name(name) is None:
            try:
                return self.client.create_experiment(name, self.option("artifact_location"))
            except self.mlflow.MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Made by a job that started at the same time.
                    raise
        return self.client.get_experiment_by_name(name).experiment_id

    def open_run(self) -> Any:
        if run_id := self.option("run_id"):
            run = self.client.get_run(run_id)
        else:
            # The server picks a run's id, so a tag finds it again.
            experiment = self.experiment_id()
            found = self.client.search_runs([experiment], f"tags.`reins.run` = '{self.setup.run}'", max_results=1)
            if not found:
                tags = {"reins.run": self.setup.run, "mlflow.source.name": "reins"}
                with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
                    tags["mlflow.user"] = getpass.getuser()
                return self.client.create_run(experiment, tags=tags, run_name=self.option("run_name"))
            run = found[0]
        self.client.update_run(run.info.run_id, status="RUNNING")
        return run

    def record_config(self, recorded: dict[str, str]) -> None:
        entities = self.mlflow.entities
        config = {mlflow_name(key): value[:6000] for key, value in flatten(self.setup.config())}
        params = [entities.Param(key, value) for key, value in config.items() if key not in recorded]
        # MLflow lets no parameter change.
        changed = {f"changed.{key}": value for key, value in config.items() if recorded.get(key, value) != value}
        tags = [entities.RunTag(*tag) for tag in {**changed, "reins.status": "running"}.items()]
        self.client.log_batch(self.run_id, params=params, tags=tags, synchronous=True)

    def log(self, rows: list[Row]) -> None:
        now = round(time.time() * 1000)
        metrics = [
            self.mlflow.entities.Metric(mlflow_name(name), value, now, step)
            for step, values in rows
            for name, value in values.items()
        ]
        self.persist(lambda: self.client.log_batch(self.run_id, metrics=metrics, synchronous=True))

    def finish(self, status: str) -> None:
        self.client.set_tag(self.run_id, "reins.status", status, synchronous=True)
        self.client.set_terminated(self.run_id, {"finished": "FINISHED", "failed": "FAILED"}.get(status, "KILLED"))


def send(setup: Setup, keeper: Link, start: int) -> None:
    """The sender, from byte `start` of metrics.jsonl on. Each line that it says shows that it is not stuck."""
    try:
        service = Wandb(setup, keeper) if setup.service == "wandb" else Mlflow(setup, keeper)
        tail = MetricsTail(Path(setup.folder, "metrics.jsonl"), start)
        while True:
            over = keeper.launch_is_over()  # Asked first, so that the read which follows misses nothing.
            rows = tail.read()
            if rows:
                service.log(rows)
            keeper.say("reached", str(tail.last_line_start))
            if over and not rows:
                break
            if len(rows) < ROWS_PER_CALL:
                keeper.launch_is_over(wait=POLL_SECONDS)
        status = setup.status()
        service.finish("failed" if status == "running" else status)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == setup.service:
            cure = f"pip install {setup.service}, or set logger.{setup.service}_enabled=false"
            keeper.say("notice", f"is off, because python3 has no package {setup.service} ({cure})")
        else:
            keeper.say("notice", f"is off, after this error: {str(error) or type(error).__name__}")
    keeper.say("done")


def children() -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found


def end_descendants() -> None:
    """A subreaper inherits the children of those that it kills. W&B's have sessions of their own."""
    while found := children():
        for pid in found:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


class Keeper:
    """Starts the sender and passes on what it says, until it is done, dead or out of time."""

    def __init__(self, setup: Setup, reins: Link, scratch: str) -> None:
        self.setup = setup
        self.reins = reins
        self.scratch = scratch
        self.end = math.inf
        self.reached = deque([0], maxlen=60)  # Of metrics.jsonl, in the sender's last polls.
        self.start_sender()

    def start_sender(self) -> None:
        self.sender, theirs = socket.socketpair()
        if os.fork() == 0:
            try:
                self.reins.connection.close()
                self.sender.close()
                os.environ["TMPDIR"] = tempfile.tempdir = self.scratch
                send(self.setup, Link(theirs), self.reached[0])
            finally:
                os._exit(0)
        theirs.close()
        self.heard = time.monotonic()
        self.unread = b""

    def replace_sender(self) -> None:
        """W&B's own process ends on a scheduler's SIGTERM, blocked or not, and may take the latest steps with it."""
        time.sleep(POLL_SECONDS)  # For the signal to reach every process.
        end_descendants()
        self.sender.close()
        self.setup = replace(self.setup, continues=True)
        self.start_sender()

    def in_time(self) -> bool:
        now = time.monotonic()
        patience = self.setup.patience
        stuck = now > self.heard + patience
        if not self.reins.launch_is_over():
            if stuck:
                self.reins.say("notice", f"has not answered for {patience:g} s, and gets its steps if it does")
            return True
        self.end = min(self.end, now + patience, now + ORPHAN_SECONDS if self.reins.is_dead() else math.inf)
        with contextlib.suppress(OSError):  # It may have ended.
            self.sender.shutdown(socket.SHUT_WR)
        if stuck or now > self.end:
            self.reins.say("notice", f"did not finish in {patience:g} s, so it may lack some steps")
            return False
        return True

    def listen(self) -> bool:
        """Whether the sender has more to say."""
        received = self.sender.recv(1 << 16)
        if not received:
            self.reins.say("notice", "is off, because its client died")
            return False
        self.heard = time.monotonic()
        *lines, self.unread = (self.unread + received).split(b"\n")
        for kind, text in map(json.loads, lines):
            if kind == "done":
                return False
            if kind == "reached":
                self.reached.append(int(text))
            else:
                self.reins.say(kind, text)
        return True

    def run(self) -> None:
        while self.in_time():
            watched = [self.sender] if self.end < math.inf else [self.sender, self.reins.connection]
            ready = select.select(watched, [], [], POLL_SECONDS / 2)[0]
            if self.setup.service == "wandb" and signal.sigtimedwait(STOP_SIGNALS, 0):
                self.replace_sender()
            elif self.sender in ready and not self.listen():
                return


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # They ask the job to stop, and its last step is to come.
    setup = Setup(**json.loads(input()))
    reins = Link(socket.socket(fileno=os.dup(0)))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # So that a prompt gets no answer at once.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            Keeper(setup, reins, scratch).run()
        finally:
            end_descendants()
    reins.say("done")


if __name__ == "__main__":
    main()
