"""A program that a case starts, which has a deadline and leaves nothing running."""

import contextlib
import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import psutil

POLL_SECONDS = 0.01
EXIT_SECONDS = 60  # A killed worker can take a while to give back its GPU and its pinned memory.
QUOTED_CHARACTERS = 2500


class CaseError(Exception):
    """A case has no figure to give."""


class Process:
    """Leaving its `with` block kills it and all that it started. `deadline` is on the clock of `time.monotonic`."""

    def __init__(
        self, command: Sequence[str | Path], folder: Path, deadline: float, environment: Mapping[str, str] | None = None
    ) -> None:
        self._name = " ".join(Path(word).name for word in command[:3])
        self._deadline = deadline
        self._output, self._errors = folder / "stdout.txt", folder / "stderr.txt"
        self.started = time.monotonic()
        with self._output.open("w") as output, self._errors.open("w") as errors:
            self._child = psutil.Popen(
                command,
                cwd=folder,
                env={**os.environ, **(environment or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        family = self._family()
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        give_up = time.monotonic() + EXIT_SECONDS
        while any(map(_holds_memory, family)) and time.monotonic() < give_up:
            time.sleep(POLL_SECONDS)
        self._child.poll()

    def pause(self) -> bool:
        """Waits a moment. Returns whether the program still runs, and raises if it has failed or is late."""
        time.sleep(POLL_SECONDS)
        status = self._child.poll()
        if status:
            raise self._error(f"exited with status {status}")
        if status is None and time.monotonic() > self._deadline:
            raise self._error("ran past the case's time limit")
        return status is None

    def finish(self) -> str:
        while self.pause():
            pass
        return self.output()

    def output(self) -> str:
        return self._output.read_text(errors="replace")

    def errors(self) -> str:
        return self._errors.read_text(errors="replace")

    def running(self) -> bool:
        return self._child.poll() is None

    def ask_to_stop(self) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            self._child.terminate()

    def resident_bytes(self) -> int:
        return sum(process.memory_info().rss for process in self._family())

    def _family(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.running():
                return [self._child, *self._child.children(recursive=True)]
        return []

    def _error(self, what: str) -> CaseError:
        return CaseError(f"{self._name} {what}:\n{(self.output() + self.errors())[-QUOTED_CHARACTERS:]}")


def _holds_memory(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False
