"""The suite: recipes, and the thresholds that each must reach."""

import subprocess
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.learning.training import Trainer
from bench.suite import hardware
from bench.suite.workloads import ROOT

SUITE = ROOT / "configs/suite/checks.toml"
PASSED, FAILED = "passed", "FAILED"


@dataclass(frozen=True)
class Recipe:
    name: str
    file: Path
    gpus: int
    checks: Sequence[str]
    passed_on: str | None = None

    @property
    def record(self) -> str:
        return f"passed on {self.passed_on}" if self.passed_on else "not run yet"


def select(suite: Path, names: Sequence[str]) -> list[Recipe]:
    """The named recipes, or all of them."""
    known = {
        name: Recipe(name, suite.parent / entry.pop("recipe", f"{name}.yaml"), **entry)
        for name, entry in tomllib.loads(suite.read_text()).items()
    }
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"{suite} has no recipe {unknown[0]!r}; choose from {', '.join(known)}")
    return [known[name] for name in names or known]


def verdict(recipe: Recipe, trainer: Trainer, folder: Path) -> str:
    if not trainer.submit and recipe.gpus > (here := len(hardware.gpus())):
        return f"not run: it needs {recipe.gpus} GPU{'s' * (recipe.gpus > 1)}, and this machine has {here}"
    print(f"\n{recipe.name}", flush=True)
    try:
        curve = trainer.train(recipe.file, folder)
        subprocess.run([trainer.reins, "check-metrics", folder, *recipe.checks], check=True)
    except subprocess.CalledProcessError as error:
        return f"{FAILED}: `reins {error.cmd[1]}` exited with status {error.returncode}"
    return f"{PASSED} in {curve.seconds[-1]:.0f} s on {curve.hardware}"
