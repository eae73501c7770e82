"""The results file: a line of JSON for each case that was tried."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from bench.suite.cases import PEER_SUFFIX
from bench.suite.session import Figures


@dataclass
class Result:
    case: str
    run: str  # When the suite was started. Results with the same one were taken together.
    hardware: str
    tiny: bool
    status: Literal["measured", "failed", "skipped"] = "measured"
    seconds: float = 0  # That the case took.
    figures: Figures = field(default_factory=dict)
    reason: str = ""
    commands: list[list[str]] = field(default_factory=list)


def append(file: Path, result: Result) -> None:
    with file.open("a") as lines:
        lines.write(json.dumps(asdict(result)) + "\n")


def read(files: Iterable[Path]) -> dict[str, Result]:
    """Each case's last result. A skip replaces nothing."""
    latest: dict[str, Result] = {}
    for file in files:
        for line in filter(str.strip, file.read_text().splitlines()):
            result = Result(**json.loads(line))
            if result.status != "skipped" or result.case not in latest:
                latest[result.case] = result
    return latest


def peer_of(result: Result, results: Mapping[str, Result]) -> Result | None:
    """TRL's result for the same step on the same hardware."""
    peer = results.get(result.case + PEER_SUFFIX)
    if peer and peer.status == "measured" and (peer.hardware, peer.tiny) == (result.hardware, result.tiny):
        return peer
    return None


def with_ratios(result: Result, results: Mapping[str, Result]) -> Figures:
    figures = dict(result.figures)
    if "floor" in figures:
        figures["floor_seconds"] = sum(figures["floor"].values())
        figures["over_floor"] = figures["step_seconds"] / figures["floor_seconds"]
    if (peer := peer_of(result, results)) and "step_seconds" in figures:
        figures["speedup"] = peer.figures["step_seconds"] / figures["step_seconds"]
    return figures


def phases(figures: Figures) -> dict[str, float]:
    """A step's seconds under the floor's names, and the `rest`."""
    timings = figures["phase_seconds"]
    sources = {
        "generation": ("generation", "exposed_generation"),
        "scoring": ("policy_and_reference_logprobs", "value_inference"),
        "training": ("policy_training", "value_training"),
    }
    seconds = {phase: sum(timings.get(name, 0) for name in names) for phase, names in sources.items()}
    return seconds | {"rest": max(figures["step_seconds"] - sum(seconds.values()), 0)}
