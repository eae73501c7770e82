"""Draws runs' rewards against steps and against time."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from bench.learning.comparison import REINS, TRL, UNTRAINED
from bench.learning.curves import Curve

# From Okabe and Ito's palette, which most colour-blind readers can tell apart.
COLOURS = {REINS: "#0072b2", TRL: "#d55e00", UNTRAINED: "#999999"}
MEAN_OVER_STEPS = 5


def draw(file: Path, rows: Sequence[tuple[str, Sequence[Curve]]]) -> None:
    """A row of two charts for each title and its runs."""
    figure = Figure(figsize=(9, 3.2 * len(rows)), layout="constrained")
    for part, (title, runs) in zip(figure.subfigures(len(rows), squeeze=False).flat, rows, strict=True):
        part.suptitle(title, fontweight="bold")
        by_step, by_time = part.subplots(1, 2, sharey=True)
        for run in runs:
            steps, colour = list(range(1, len(run.rewards) + 1)), COLOURS[run.system]
            for axes, places in ((by_step, steps), (by_time, run.seconds)):
                axes.plot(places, _trailing_means(run.rewards), color=colour, linewidth=1.3, label=run.system)
                if run.accuracies:
                    at = [[0, *places][step] for step, _ in run.accuracies]
                    axes.plot(
                        at,
                        [value for _, value in run.accuracies],
                        "o",
                        color="black",
                        label="Test accuracy",
                        clip_on=False,
                    )
        by_step.set(xlabel="Step", ylabel=f"Reward, mean of {MEAN_OVER_STEPS} steps")
        by_step.locator_params(axis="x", integer=True)
        by_time.set(xlabel=f"Seconds since launch, on {runs[0].hardware}", xlim=(0, None))
        lines = {str(line.get_label()): line for line in by_time.lines}
        by_time.legend(lines.values(), lines.keys(), frameon=False, loc="lower right")
        for axes in (by_step, by_time):
            axes.grid(alpha=0.3)
            axes.spines[["top", "right"]].set_visible(False)
    # Text stays text, and the same runs give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "reins"}):
        figure.savefig(file, metadata={"Date": None, "Creator": None} if file.suffix == ".svg" else None)


def _trailing_means(values: Sequence[float]) -> list[float]:
    windows = (values[max(end - MEAN_OVER_STEPS, 0) : end] for end in range(1, len(values) + 1))
    return [sum(window) / len(window) for window in windows]
