"""Runs cases one after another, and records each as soon as it ends."""

import math
import sys
import tempfile
import time
import traceback
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from bench.suite import hardware, results
from bench.suite.cases import WEIGHTS, Case
from bench.suite.process import CaseError
from bench.suite.results import Result
from bench.suite.session import Options, Session, Skipped

PATIENCE = 3  # A case's time limit, in its expected times,
GRACE_SECONDS = 45  # and this on top, for programs that start cold.


def with_weights(cases: Sequence[Case]) -> list[Case]:
    """Making the shared weights is a case of its own, so that it counts against no other's time limit."""
    first = next((index for index, case in enumerate(cases) if case.reads_weights), None)
    return list(cases) if first is None else [*cases[:first], WEIGHTS, *cases[first:]]


def schedule(cases: Sequence[Case]) -> str:
    lines = [f"{case.name:<17}{case.group:<11}{case.expected_seconds:>4} s  {case.about}" for case in cases]
    minutes, seconds = divmod(sum(case.expected_seconds for case in cases), 60)
    return "\n".join([*lines, f"About {minutes} min {seconds} s in all, at full size"])


def run(cases: Sequence[Case], options: Options, file: Path, budget: float | None, limit: float | None) -> list[Result]:
    end = time.monotonic() + (budget or math.inf)
    started = datetime.now(UTC).isoformat(timespec="seconds")
    on_cpus = [options.tiny or case.group == "cpu" for case in cases]
    machines = {cpu: hardware.cpus() if cpu else _gpu() for cpu in set(on_cpus)}
    done = []
    for case, cpu in zip(cases, on_cpus, strict=True):
        result = Result(case.name, started, machines[cpu], options.tiny)
        left = end - time.monotonic()
        if left < (0 if options.tiny else case.expected_seconds):
            result.status, result.reason = "skipped", f"{max(left, 0):.0f} s of the budget were left"
        else:
            _measure(case, options, min(left, limit or PATIENCE * case.expected_seconds + GRACE_SECONDS), result)
        results.append(file, result)
        done.append(result)
        print(f"{case.name:<17}{result.status} after {result.seconds:.0f} s  {_gist(result)}", flush=True)
    return done


def _measure(case: Case, options: Options, seconds: float, result: Result) -> None:
    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix=f"{case.name}-", dir=options.work, ignore_cleanup_errors=True) as folder:
        try:
            result.figures = case.measure(Session(options, Path(folder), start + seconds, result.commands))
        except Skipped as reason:
            result.status, result.reason = "skipped", str(reason)
        except CaseError as error:
            result.status, result.reason = "failed", str(error)
        except Exception:
            result.status, result.reason = "failed", traceback.format_exc()
    result.seconds = time.monotonic() - start


def _gist(result: Result) -> str:
    shown = (name for name, value in result.figures.items() if name.endswith("_seconds") and isinstance(value, float))
    return result.reason or "  ".join(f"{name} {result.figures[name]:.2f}" for name in shown)


def _gpu() -> str:
    names = hardware.gpus()
    if not names:
        sys.exit("These cases need a GPU, and nvidia-smi is not here. Choose the group `cpu`, or add --tiny")
    return names[0]
