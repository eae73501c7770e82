#!/usr/bin/env python3
"""Times `reins grade` on a Python tool that sleeps from 0 to 2 s, and on a reward that costs nothing."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FUNCTIONS = """
import asyncio, time
def sleeps(turn): time.sleep(turn["row"]["delay"]); return 1
async def awaits(turn): await asyncio.sleep(turn["row"]["delay"]); return 1
def instant(turn): return 1
"""


def measure(reins: Path, function: str, samples: int, concurrency: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "functions.py").write_text(FUNCTIONS)
        lines = (json.dumps({"response": "word " * 200, "delay": 2 * (i * 0.618 % 1)}) + "\n" for i in range(samples))
        Path(folder, "samples.jsonl").write_text("".join(lines))
        entry = {"python": f"functions.py:{function}", "interpreter": sys.executable, "concurrency": concurrency}
        Path(folder, "recipe.yaml").write_text(json.dumps({"env": {"timed": entry}}))
        start = time.perf_counter()
        command = [str(reins), "grade", "samples.jsonl", "--config", "recipe.yaml"]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reins", type=Path, default=Path("build/bin/reins"))
    parser.add_argument("--conversations", type=int, default=512)
    parser.add_argument("--samples", type=int, default=50_000)
    options = parser.parse_args()
    cases = [("sleeps", options.conversations, 256), ("awaits", options.conversations, 256)]
    for function, samples, concurrency in [*cases, ("instant", options.samples, 1)]:
        print(f"{function}: {samples} in {measure(options.reins.resolve(), function, samples, concurrency):.2f} s")


if __name__ == "__main__":
    main()
