#!/usr/bin/env python3
"""Times Reins's tokenizer against Hugging Face's `tokenizers`: CPU seconds on one thread, the least of several runs.

Exits with 1 if Reins is the slower in any row, or gives other ids.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer


def least_seconds(repeats: int, work: Callable[[], Any]) -> tuple[float, Any]:
    seconds, results = [], []
    for _ in range(repeats):
        start = time.process_time()
        results.append(work())
        seconds.append(time.process_time() - start)
    return min(seconds), results[-1]


def time_theirs(folder: Path, texts: list[str], repeats: int) -> dict[str, Any]:
    load, tokenizer = least_seconds(repeats, lambda: Tokenizer.from_file(str(folder / "tokenizer.json")))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    # Its fastest way: one call, with no offsets, and a cache of words that the first run fills.
    encode, encodings = least_seconds(repeats, lambda: tokenizer.encode_batch_fast(texts, add_special_tokens=False))
    return {"load": load, "encode": encode, "ids": [encoding.ids for encoding in encodings]}


def time_ours(program: Path, folder: Path, texts: list[str], repeats: int) -> Any:
    command = [str(program), str(folder), str(repeats)]
    return json.loads(subprocess.check_output(command, input=json.dumps(texts), text=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 file, which is encoded line by line and then whole")
    parser.add_argument("models", type=Path, nargs="+", help="folders with a tokenizer.json")
    parser.add_argument("--program", type=Path, default=Path("build/bench/tokenizer_bench"))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    text = arguments.text.read_text(encoding="utf-8")

    passed = True
    print("| Tokenizer | | Reins | `tokenizers` |\n|---|---|---|---|")
    for folder in arguments.models:
        for name, texts, measure in (
            ("Load", [], "load"),
            ("Encode line by line", text.splitlines(), "encode"),
            ("Encode as one text", [text], "encode"),
        ):
            ours = time_ours(arguments.program, folder, texts, arguments.repeats)
            theirs = time_theirs(folder, texts, arguments.repeats)
            print(f"| {folder.name} | {name} | {ours[measure]:.3f} | {theirs[measure]:.3f} |", flush=True)
            if ours["ids"] != theirs["ids"]:
                sys.exit(f"{folder}: the ids differ")
            passed &= ours[measure] <= theirs[measure]
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
