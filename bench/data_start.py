#!/usr/bin/env python3
"""Times `reins run` from its launch to the end of its first step, on Parquet files of growing size.

The rows are in veRL's layout, with questions of about 250 characters. The model is tiny, so that the data shows.
Memory is the sum of the peak resident memory of all the job's processes, the worker with its libtorch included.
"""

import argparse
import contextlib
import json
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

ROWS_IN_A_GROUP = 100_000
SENTENCE = "how many apples does each of the friends have left after selling twice as much and buying more per day"


def write_rows(path: Path, rows: int) -> None:
    rng = random.Random(0)
    stories = [" ".join(rng.choices(SENTENCE.split(), k=48)) for _ in range(10_007)]

    def row(index: int) -> dict[str, object]:
        return {
            "data_source": "sums",
            "prompt": [{"role": "user", "content": f"{index}: {stories[index % len(stories)]}?"}],
            "ability": "math",
            "reward_model": {"style": "rule", "ground_truth": str(index % 1000)},
            "extra_info": {"split": "train", "index": index},
        }

    with pq.ParquetWriter(path, pa.Table.from_pylist([row(0)]).schema) as writer:
        for first in range(0, rows, ROWS_IN_A_GROUP):
            writer.write_table(pa.Table.from_pylist([row(i) for i in range(first, min(first + ROWS_IN_A_GROUP, rows))]))


def write_model(folder: Path) -> None:
    code = "import sys, pathlib, tests.support.tiny_models as t; t.save_tiny_llama(pathlib.Path(sys.argv[1]))"
    subprocess.run([sys.executable, "-c", code, folder], cwd=Path(__file__).resolve().parent.parent, check=True)


def write_recipe(folder: Path, device: str) -> None:
    policy = {"model_name": "../model", "max_total_sequence_length": 384, "train_global_batch_size": 4}
    recipe = {
        "grpo": {"num_prompts_per_step": 2, "num_generations_per_prompt": 2, "max_num_steps": 20},
        "policy": policy | {"generation": {"max_new_tokens": 4}},
        "data": {"train": {"dataset_name": "ResponseDataset", "data_path": "rows.parquet"}},
        "cluster": {"device": device},
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))


def peak_bytes(root: int) -> dict[int, int]:
    """Of that process and each of its descendants."""
    statuses = {}
    for file in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):  # It has just ended.
            statuses[int(file.parent.name)] = dict(re.findall(r"(PPid|VmHWM):\s+(\d+)", file.read_text()))
    family = [root]
    for parent in family:
        family += [pid for pid, status in statuses.items() if int(status["PPid"]) == parent]
    return {pid: 1024 * int(statuses[pid]["VmHWM"]) for pid in family if "VmHWM" in statuses.get(pid, {})}


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(reins: Path, folder: Path) -> str:
    start, cpu_before, first_step = time.monotonic(), cpu_seconds_of_children(), None
    peaks: dict[int, int] = {}
    with (
        (folder / "output").open("w") as output,
        subprocess.Popen([reins, "run", "recipe.yaml"], cwd=folder, stdout=output, stderr=output) as job,
    ):
        while job.poll() is None:
            time.sleep(0.05)
            peaks |= peak_bytes(job.pid)
            if first_step is None and any(file.stat().st_size for file in folder.glob("logs/*/metrics.jsonl")):
                first_step = time.monotonic() - start
    if job.returncode != 0 or first_step is None:
        raise SystemExit((folder / "output").read_text())
    return f"{first_step:.2f} | {cpu_seconds_of_children() - cpu_before:.2f} | {sum(peaks.values()) / 1e6:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reins", type=Path, default=Path("build/bin/reins"))
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 1_000_000, 10_000_000])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    print("| Rows | File, MB | First step done, s | CPU of the whole job, s | Memory, MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        write_model(Path(name) / "model")
        for rows in arguments.rows:
            folder = Path(tempfile.mkdtemp(dir=name))
            write_rows(folder / "rows.parquet", rows)
            write_recipe(folder, arguments.device)
            size = (folder / "rows.parquet").stat().st_size / 1e6
            print(f"| {rows:,} | {size:.0f} | {measure(arguments.reins.resolve(), folder)} |", flush=True)


if __name__ == "__main__":
    main()
