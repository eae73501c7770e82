"""Trains a recipe into a folder of its own."""

import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.learning import curves
from bench.learning.curves import Curve
from bench.suite import hardware


@dataclass(frozen=True)
class Trainer:
    reins: Path
    overrides: Sequence[str]  # For every recipe.
    submit: bool = False

    def hardware(self) -> str:
        if self.submit:
            return "a cluster"
        return next(iter(hardware.gpus()), None) or hardware.cpus()

    def train(self, recipe: Path, folder: Path, *overrides: str, system: str = "Reins") -> Curve:
        folder.mkdir(parents=True)
        places = [f"logger.log_dir='{folder}'", f"checkpointing.checkpoint_dir='{folder / 'checkpoints'}'"]
        command = ["submit", "--wait"] if self.submit else ["run"]
        launched = time.time()
        subprocess.run([self.reins, *command, recipe, *self.overrides, *overrides, *places], check=True)
        curve = curves.from_metrics(max(folder.glob("exp_*/metrics.jsonl")), launched, system, self.hardware())
        curve.save(folder)
        return curve
