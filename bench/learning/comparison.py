"""Trains one GRPO recipe in Reins and in TRL: the same model, questions, reward, settings and number of steps."""

import math
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

from bench.learning import curves
from bench.learning.curves import Curve
from bench.learning.training import Trainer
from bench.suite import hardware, peers
from bench.suite.session import Options, Session

REINS, TRL, UNTRAINED = "Reins", "TRL", "Untrained"
LEAST_SPEEDUP = 5
# TRL gets the questions in the file's order, and its baseline includes the response itself.
AS_IN_TRL = ("data.shuffle=false", "grpo.use_leave_one_out_baseline=false")


def run(recipe: Path, trainer: Trainer, folder: Path, seeds: Sequence[int]) -> None:
    # How hard each step's questions are, so that learning can be told from luck.
    trainer.train(recipe, folder / "untrained", *AS_IN_TRL, "policy.optimizer.kwargs.lr=0", system=UNTRAINED)
    for seed in seeds:
        trainer.train(recipe, folder / f"reins-{seed}", *AS_IN_TRL, f"grpo.seed={seed}", system=REINS)
    for seed in seeds:
        _train_in_trl(folder / f"reins-{seed}/exp_001/config.yaml", trainer, folder / f"trl-{seed}")


def _train_in_trl(resolved_recipe: Path, trainer: Trainer, folder: Path) -> None:
    folder.mkdir()
    session = Session(Options(trainer.reins, folder, False, None, None), folder, deadline=math.inf)
    job = peers.grpo_job(session, resolved_recipe)
    # Reins's master weights are float32 too. In bfloat16 alone, most of a small update is rounded away.
    job |= {"device": "cuda" if hardware.gpus() else "cpu", "dtype": "float32"}
    print(f"Training in TRL, into {folder}", flush=True)
    launched = time.time()
    with session.module("trl_steps", session.write_json("job.json", job)) as process:
        process.finish()
    curves.from_metrics(folder / "metrics.jsonl", launched, TRL, trainer.hardware()).save(folder)


def report(runs: Sequence[Curve]) -> tuple[str, bool]:
    """A table, and whether Reins's mean reward reached that of TRL's worst seed, in a fifth of TRL's time."""
    by_system = {system: [run for run in runs if run.system == system] for system in (UNTRAINED, REINS, TRL)}
    rewards = {system: [run.final_reward for run in found] for system, found in by_system.items()}
    seconds = {system: [run.seconds[-1] for run in found] for system, found in by_system.items()}
    lines = ["| | Reward in the last quarter, by seed | Mean | Seconds from launch, by seed |", "|---|---|---|---|"]
    for system in by_system:
        each_reward = ", ".join(f"{reward:.3f}" for reward in rewards[system])
        each_time = ", ".join(f"{time:.1f}" for time in seconds[system])
        lines.append(f"| {system} | {each_reward} | {statistics.fmean(rewards[system]):.3f} | {each_time} |")
    speedup = statistics.fmean(seconds[TRL]) / statistics.fmean(seconds[REINS])
    learns = statistics.fmean(rewards[REINS]) >= min(rewards[TRL])
    place = "within or above" if learns else "BELOW"
    lines.append(f"\nReins's reward is {place} the spread of TRL's, and it is {speedup:.1f} times as fast.")
    return "\n".join(lines), learns and speedup > LEAST_SPEEDUP
