#!/usr/bin/env python3
"""Grades public answer sets with `reins grade` and with Math-Verify, and compares their verdicts and CPU time.

Exits with 1 if they agree on less than 99% of a file, or if Reins is less than 50 times as fast over all of them.
"""

import argparse
import gzip
import json
import logging
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from math_verify import ExprExtractionConfig, LatexExtractionConfig
from math_verify.errors import TimeoutException
from math_verify.metric import math_metric

LEAST_AGREEMENT = 0.99
LEAST_SPEEDUP = 50
FILES = (
    "math/math500_gpt_answers.json",
    "math/math500_qwen3_answers.json",
    "math/math500_test.json",
    "math/aime24.jsonl",
    "gsm8k/model_solutions.jsonl.gz",
    "gsm8k/test.jsonl",
    "gsm8k/train.jsonl",
)

logging.getLogger("math_verify").setLevel(logging.CRITICAL)
METRIC = math_metric((LatexExtractionConfig(),), (ExprExtractionConfig(), LatexExtractionConfig()))


class Sample(NamedTuple):
    response: str
    ground_truth: str


def samples_of(row: dict[str, Any]) -> Iterator[Sample]:
    if "ground_truth" in row:  # Four models' solutions of one problem.
        truth = row["ground_truth"].rsplit("A: ", 1)[1]
        yield from (Sample(attempt["solution"], truth) for attempt in row.values() if isinstance(attempt, dict))
    elif "#### " in row["answer"]:
        yield Sample(row["answer"], row["answer"].rsplit("#### ", 1)[1])
    else:
        yield Sample(row.get("prediction", row.get("solution")) or "", row["answer"])


def read_samples(path: Path) -> list[Sample]:
    text = (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()
    rows = json.loads(text) if path.suffix == ".json" else [json.loads(line) for line in text.split("\n") if line]
    return [sample for row in rows for sample in samples_of(row)]


def library_accepts(sample: Sample) -> bool:
    """As NeMo RL's math environment calls Math-Verify."""
    try:
        return bool(METRIC([f"\\boxed{{{sample.ground_truth}}}"], [sample.response])[0])
    except (Exception, TimeoutException):
        return False


def reins_accepts(reins: Path, samples: list[Sample]) -> list[bool]:
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        file.writelines(json.dumps(sample._asdict()) + "\n" for sample in samples)
        file.flush()
        rewards = subprocess.run(
            [reins, "grade", file.name], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, check=True
        )
    return [float(reward) == 1 for reward in rewards.stdout.split()]


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that has math/ and gsm8k/")
    parser.add_argument("--reins", type=Path, default=Path("build/bin/reins"))
    parser.add_argument("--answers", type=int, default=50_000, help="Reins repeats each file up to about this many")
    arguments = parser.parse_args()

    library_accepts(Sample("\\boxed{x + \\frac{1}{2}}", "1"))  # Its first call loads a grammar and compiles patterns.
    print("| File | Answers | Same verdict | Math-Verify, µs each | Reins, µs each | Ratio | Differing |")
    print("|---|---|---|---|---|---|---|")
    agreed = True
    library_total = reins_total = 0.0
    for name in FILES:
        samples = read_samples(arguments.data / name)
        start = time.process_time()
        expected = [library_accepts(sample) for sample in samples]
        library = time.process_time() - start

        # Repeats spread the cost of starting the program. Reins keeps nothing from one answer to the next.
        repeats = max(arguments.answers // len(samples), 1)
        start = children_cpu_seconds()
        given = reins_accepts(arguments.reins, samples * repeats)
        reins = (children_cpu_seconds() - start) / repeats

        differing = [index for index, verdict in enumerate(expected) if given[index] != verdict]
        agreed &= len(differing) <= (1 - LEAST_AGREEMENT) * len(samples)
        library_total += library
        reins_total += reins
        each = 1e6 / len(samples)
        print(
            f"| {name} | {len(samples)} | {len(samples) - len(differing)} | {library * each:.0f} | {reins * each:.1f}"
            f" | {library / reins:.0f} | {' '.join(map(str, differing))} |",
            flush=True,
        )
    print(f"In all: {library_total:.2f} s against {reins_total:.3f} s, {library_total / reins_total:.0f} times as fast")
    return 0 if agreed and library_total >= LEAST_SPEEDUP * reins_total else 1


if __name__ == "__main__":
    sys.exit(main())
