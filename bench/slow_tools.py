#!/usr/bin/env python3
"""Times rollouts whose tool takes a random time, from 0 to 2 s, to answer each turn.

No rollout can end before its slowest conversation has waited out its own delays. One that took its turns in lockstep
would wait for the slowest answer of every turn. Exits with 1 if rollouts pass the first by more than --tolerance.
"""

import argparse
import asyncio
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


async def step(turn: dict[str, Any], longest: float) -> dict[str, Any]:
    """The tool. It reports each delay as a part of the reward, which puts it in the sample log."""
    delay = random.uniform(0, longest)
    await asyncio.sleep(delay)
    return {"observation": "Go on.", "reward": random.random(), "parts": {f"delay{turn['turn']}": delay}}


def save_tiny_model(folder: Path) -> str:
    code = "import sys, pathlib, tests.support.tiny_models as t; t.save_tiny_llama(pathlib.Path(sys.argv[1]))"
    subprocess.run([sys.executable, "-c", code, folder], cwd=ROOT, check=True, capture_output=True)
    return str(folder)


def write_recipe(folder: Path, options: argparse.Namespace) -> Path:
    rows = folder / "rows.jsonl"
    rows.write_text("".join(json.dumps({"input": f"Count to {i}."}) + "\n" for i in range(options.prompts)))
    recipe = {
        "grpo": {
            "num_prompts_per_step": options.prompts,
            "num_generations_per_prompt": options.generations,
            "max_rollout_turns": options.turns,
            "max_num_steps": options.steps,
            "max_num_epochs": options.steps,
        },
        "policy": {
            "model_name": options.model or save_tiny_model(folder / "model"),
            "train_global_batch_size": options.prompts * options.generations,
            "max_total_sequence_length": 64 + options.turns * (options.tokens + 8),
            "generation": {"max_new_tokens": options.tokens},
        },
        "data": {"train": {"dataset_name": "ResponseDataset", "data_path": str(rows), "env_name": "tool"}},
        "env": {"tool": {"python": f"{Path(__file__).resolve()}:step", "kwargs": {"longest": options.longest}}},
        "logger": {"max_sample_log_mib": 1024},
        "checkpointing": {"enabled": False},
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    return folder / "recipe.yaml"


def read_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reins", type=Path, default=ROOT / "build/bin/reins")
    parser.add_argument("--model", help="an absolute path or a hub name; by default, a tiny model with random weights")
    parser.add_argument("--prompts", type=int, default=16)
    parser.add_argument("--generations", type=int, default=8)
    parser.add_argument("--turns", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=16, help="the most in one turn")
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--longest", type=float, default=2, help="delay, in seconds")
    parser.add_argument("--tolerance", type=float, default=0.1)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    measured = floor = 0.0
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([options.reins.resolve(), "run", write_recipe(Path(folder), options)], cwd=folder, check=True)
        logs = Path(folder) / "logs" / "exp_001"
        print("step  rollout, s  slowest conversation's delays, s  delays in lockstep, s")
        for line in read_lines(logs / "metrics.jsonl"):
            delays = [sample["reward_parts"] for sample in read_lines(logs / f"train_data_step{line['step']}.jsonl")]
            slowest = max(sum(own.values()) for own in delays)
            lockstep = sum(max(own[f"reward/delay{turn}"] for own in delays) for turn in range(options.turns))
            print(f"{line['step']:4}  {line['timing/train/generation']:10.2f}  {slowest:32.2f}  {lockstep:21.2f}")
            measured += line["timing/train/generation"]
            floor += slowest
    print(f"Rollouts took {measured / floor:.3f} times their slowest conversations' delays.")
    sys.exit(measured > floor * (1 + options.tolerance))


if __name__ == "__main__":
    main()
