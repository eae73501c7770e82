"""What a case is given: the programs, the shared weights, a folder and a deadline."""

import json
import os
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.suite.process import CaseError, Process
from bench.suite.synthetic import Writer
from bench.suite.workloads import ROOT, SHAPES, Shape, Workload, toy_shape

Figures = dict[str, Any]
Step = dict[str, float]  # A line of metrics.jsonl.

POLICY, STUDENT = "Qwen2.5-1.5B", "Qwen3-0.6B"  # The shapes that get files of weights.
TIMING = "timing/train/"
STEP_SECONDS = TIMING + "total_step_time"
PYTHON_ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",  # TRL runs out of memory on `context` without it.
}


class Skipped(Exception):
    """A case was not tried."""


@dataclass(frozen=True)
class Options:
    reins: Path
    work: Path
    tiny: bool
    steps: int | None  # In place of each timed case's own number.
    peer: Path | None


@dataclass(frozen=True)
class Session:
    options: Options
    folder: Path
    deadline: float
    commands: list[list[str]] = field(default_factory=list)

    @property
    def device(self) -> str:
        return "cpu" if self.options.tiny else "cuda"

    def shape(self, model: str) -> Shape:
        return toy_shape(SHAPES[model]) if self.options.tiny else SHAPES[model]

    def sized(self, workload: Workload) -> Workload:
        return workload.toy() if self.options.tiny else workload

    def steps(self, usual: int) -> int:
        return self.options.steps or usual

    def writer(self) -> Writer:
        return Writer(self.shape(POLICY)["vocab_size"])

    def write_json(self, name: str, value: object) -> Path:
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(value, indent=1, default=str))
        return file

    def weights(self, model: str) -> Path:
        """A Hugging Face folder of random weights. All are made at the first call, and kept in the work folder."""
        store = self.options.work / ("toy-weights" if self.options.tiny else "weights")
        if not store.exists():
            configs = [self.write_json(f"weights/{name}/config.json", self.shape(name)) for name in (POLICY, STUDENT)]
            with self.module("random_weights", self.device, *(config.parent for config in configs)) as process:
                process.finish()
            (self.folder / "weights").rename(store)
        return store / model

    def reins(self, *arguments: str | Path) -> Process:
        self.commands.append(["reins", *map(str, arguments)])
        return Process([self.options.reins, *arguments], self.folder, self.deadline)

    def python(self, *arguments: str | Path) -> Process:
        self.commands.append(["python", *map(str, arguments)])
        path = [ROOT, *(Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(":") if entry)]
        environment = PYTHON_ENVIRONMENT | {"PYTHONPATH": ":".join(map(str, path))}
        return Process([sys.executable, *arguments], self.folder, self.deadline, environment)

    def module(self, name: str, *arguments: str | Path) -> Process:
        return self.python("-m", f"{__package__}.{name}", *arguments)

    def train(self, recipe: dict[str, Any]) -> "Job":
        """Starts `reins run`. Unless the recipe says otherwise, it is on the suite's device and saves nothing."""
        logs = self.folder / f"logs-{len(self.commands)}"
        usual = {"cluster": {"device": self.device, "max_restarts": 0}, "checkpointing": {"enabled": False}}
        file = self.write_json("recipe.yaml", usual | recipe | {"logger": {"log_dir": logs}})
        return Job(self.reins("run", file), logs)


@dataclass(frozen=True)
class Job:
    process: Process
    logs: Path

    def steps(self) -> Iterator[Step]:
        """Each step's metrics, as soon as they are logged."""
        file, offset, running = self.logs / "exp_001" / "metrics.jsonl", 0, True
        while running:
            running = self.process.pause()
            if not file.exists():
                continue
            with file.open("rb") as stream:
                stream.seek(offset)
                *lines, _unfinished = stream.read().split(b"\n")
            offset += sum(len(line) + 1 for line in lines)
            yield from map(json.loads, lines)

    def all_steps(self, count: int) -> list[Step]:
        with self.process:
            steps = list(self.steps())
        require(len(steps) == count, f"the job took {len(steps)} steps of {count}")
        return steps

    def seconds_since_launch(self) -> float:
        return time.monotonic() - self.process.started


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise CaseError(otherwise)


def warm(seconds: Sequence[float]) -> Sequence[float]:
    """The steps that count: the first warms up, so it does only if there is no other."""
    return seconds[1:] or seconds


def timed(seconds: Sequence[float]) -> Figures:
    return {"step_seconds": statistics.median(warm(seconds)), "each_step_seconds": list(seconds)}


def typical(steps: Sequence[Step], metric: str) -> float:
    return statistics.median(warm([step.get(metric, 0) for step in steps]))


def step_figures(steps: Sequence[Step]) -> Figures:
    """Named as `reins bench --json` names them."""
    phases = [name for name in steps[-1] if name.startswith(TIMING) and name != STEP_SECONDS and "_per_" not in name]
    return timed([step[STEP_SECONDS] for step in steps]) | {
        "phase_seconds": {name.removeprefix(TIMING): typical(steps, name) for name in phases},
        "peak_memory_bytes": steps[-1]["engine/peak_memory_bytes"],
        "tokens": typical(steps, "train/total_num_tokens"),
    }
