"""A run's rewards, step by step, with the time since its launch."""

import json
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.suite.session import STEP_SECONDS, Step

FILE_NAME = "curve.json"


@dataclass(frozen=True)
class Curve:
    system: str
    hardware: str
    rewards: list[float]  # From step 1.
    seconds: list[float]  # From the launch to the end of each step.
    accuracies: list[tuple[int, float]]  # Each validation's step and result.

    @property
    def final_reward(self) -> float:
        """The mean over the last quarter of the steps: one step alone is mostly noise."""
        return statistics.fmean(self.rewards[-max(len(self.rewards) // 4, 1) :])

    def save(self, folder: Path) -> None:
        (folder / FILE_NAME).write_text(json.dumps(asdict(self)))


def from_metrics(file: Path, launched: float, system: str, hardware: str) -> Curve:
    """The file was last written at the end of the last step, which dates all the others."""
    logged: list[Step] = [json.loads(line) for line in file.read_text().splitlines()]
    trained = [step for step in logged if "train/reward" in step]
    total = file.stat().st_mtime - launched
    durations = [step[STEP_SECONDS] for step in trained]
    return Curve(
        system,
        hardware,
        rewards=[step["train/reward"] for step in trained],
        seconds=[total - sum(durations[done:]) for done in range(1, len(trained) + 1)],
        accuracies=[
            (int(step["step"]), step["validation/accuracy"]) for step in logged if "validation/accuracy" in step
        ],
    )


def below(folder: Path) -> list[Curve]:
    found = [Curve(**json.loads(file.read_text())) for file in sorted(folder.rglob(FILE_NAME))]
    if not found:
        raise ValueError(f"{folder} holds no {FILE_NAME}; name a folder that `run` or `compare` wrote")
    return found
