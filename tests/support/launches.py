"""Starts `reins` as a user would, and watches its processes and files."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

PATIENCE_SECONDS = 300

# Enough steps that the job runs until the test ends it.
ENDLESS = ("grpo.max_num_steps=1000000", "grpo.max_num_epochs=1000000")
NO_RESTARTS = "++cluster.max_restarts=0"
# Short enough to wait for, and long enough for a healthy process on a loaded machine.
IMPATIENT = "--heartbeat-timeout=3"


def write_recipe(folder: Path, model: Path) -> Path:
    """A GRPO job whose task is to repeat a digit."""
    questions = folder / "questions.jsonl"
    questions.write_text("".join(json.dumps({"input": f"Say {d}", "output": d}) + "\n" for d in "37" * 8))
    recipe = {
        "grpo": {"num_prompts_per_step": 4, "num_generations_per_prompt": 16, "max_num_steps": 3, "max_num_epochs": 99},
        "policy": {
            "model_name": str(model),
            "train_global_batch_size": 64,
            "max_total_sequence_length": 64,
            "optimizer": {"name": "torch.optim.AdamW", "kwargs": {"lr": 3e-3}},
            "generation": {"max_new_tokens": 8},
        },
        "data": {"train": {"dataset_name": "ResponseDataset", "data_path": str(questions)}},
        "env": {"math": {"math_verify_impl": "last_number"}},
        "cluster": {"device": "cpu"},
    }
    path = folder / "recipe.yaml"
    path.write_text(json.dumps(recipe))
    return path


def read_lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]


def files_in(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def wait_until(condition, what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)


class Launch:
    """One command, in a process group and with a temporary folder of its own."""

    def __init__(self, reins: Path, folder: Path, arguments, environment):
        self.folder = folder
        self.log_folder = folder / "logs" / "exp_001"
        self._temporary = tempfile.TemporaryDirectory()
        self.temporary = Path(self._temporary.name)
        # One thread: these models are too small to gain from more, and tests share the cores.
        environment = os.environ | {"TMPDIR": str(self.temporary), "OMP_NUM_THREADS": "1"} | environment
        with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
            self.process = subprocess.Popen(
                [reins, *arguments], cwd=folder, env=environment, stdout=stdout, stderr=stderr, start_new_session=True
            )

    @property
    def stdout(self) -> str:
        return (self.folder / "stdout").read_text()

    @property
    def stderr(self) -> str:
        return (self.folder / "stderr").read_text(errors="replace")

    @property
    def status(self) -> dict:
        return json.loads((self.log_folder / "status.json").read_text())

    @property
    def metrics(self) -> list[dict]:
        return read_lines(self.log_folder / "metrics.jsonl")

    def live_pids(self) -> set[int]:
        pids = set()
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                state, _, group = stat.read_text().rpartition(")")[2].split()[:3]
                if int(group) == self.process.pid and state != "Z":
                    pids.add(int(stat.parent.name))
        return pids

    def worker_pids(self) -> list[int]:
        return self._pids_of(b"/reins-worker\0")

    def worker_pid(self) -> int:
        return self._pid_of(b"/reins-worker\0", "the worker")

    def driver_pid(self) -> int:
        return self._pid_of(b"/reins\0driver\0", "the driver")

    def _pids_of(self, end_of_command: bytes) -> list[int]:
        pids = []
        for pid in sorted(self.live_pids()):
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/cmdline").read_bytes().endswith(end_of_command):
                    pids.append(pid)
        return pids

    def _pid_of(self, end_of_command: bytes, what: str) -> int:
        found = set()

        def look() -> bool:
            found.update(self._pids_of(end_of_command))
            return bool(found)

        self.wait_for(look, what)
        (pid,) = found
        return pid

    def signal_group(self, number: int) -> None:
        os.killpg(self.process.pid, number)

    def wait_for(self, condition, what: str) -> None:
        wait_until(lambda: condition() or self.process.poll() is not None, what)
        assert condition(), f"reins ended before {what}:\n{self.stderr}"

    def wait_for_steps(self, steps: int) -> None:
        path = self.log_folder / "metrics.jsonl"
        self.wait_for(lambda: path.exists() and path.read_bytes().count(b"\n") >= steps, f"step {steps}")

    def finish(self, exit_status: int | None = 0) -> "Launch":
        """Waits for the end, and checks that it left nothing behind."""
        self.process.wait(PATIENCE_SECONDS)
        assert exit_status in (None, self.process.returncode), self.stderr
        if self.process.returncode < 0:
            wait_until(lambda: not self.live_pids(), "the orphans to end")
        assert not self.live_pids()
        assert not list(self.temporary.iterdir())
        return self

    def clean_up(self) -> None:
        if self.live_pids():
            self.signal_group(signal.SIGKILL)
        self.process.wait()
        self._temporary.cleanup()
