#!/usr/bin/env python3
"""Holds the estimates of `reins check` against what `reins bench` measures on one H100.

The estimates were fitted to none of these shapes. Exits with 1 if one is further off than its tolerance.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

TIME_TOLERANCE = 0.30
MEMORY_TOLERANCE = 0.15
PHASES = {"generation": "generation", "scoring": "policy_and_reference_logprobs", "training": "policy_training"}
MODEL_FIELDS = (
    *("model_type", "vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "head_dim", "tie_word_embeddings"),
)
WORKLOAD_FIELDS = ("prompts", "generations", "prompt_tokens", "median", "cap")


@dataclass(frozen=True)
class Shape:
    name: str
    model: tuple[str | int, ...]
    workload: tuple[int, ...]
    lora: bool = False

    def recipe(self) -> str:
        model = dict(zip(MODEL_FIELDS, self.model, strict=True)) | {"max_position_embeddings": 8192}
        bench = {"model": model, "steps": 3, **dict(zip(WORKLOAD_FIELDS, self.workload, strict=True))}
        return json.dumps({"bench": bench, "policy": {"dtensor_cfg": {"lora_cfg": {"enabled": self.lora}}}})


SHAPES = (
    Shape("SmolLM2-360M", ("llama", 49152, 960, 2560, 32, 15, 5, 64, True), (8, 8, 256, 512, 1536)),
    Shape("Qwen2.5-0.5B", ("qwen2", 151936, 896, 4864, 24, 14, 2, 64, True), (128, 8, 64, 96, 256)),
    Shape("Qwen3-1.7B", ("qwen3", 151936, 2048, 6144, 28, 16, 8, 128, True), (8, 8, 1024, 256, 768)),
    Shape("Llama-3.2-3B", ("llama", 128256, 3072, 8192, 28, 24, 8, 128, True), (16, 4, 256, 160, 448)),
    Shape("Qwen2.5-7B LoRA", ("qwen2", 152064, 3584, 18944, 28, 28, 4, 128, False), (16, 4, 128, 96, 256), lora=True),
)


def output_of(*command: str | Path, folder: Path) -> str:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"reins {command[1]} failed:\n{result.stderr}")
    return result.stdout


def figure_after(words: str, text: str) -> float:
    found = re.search(rf"{words} +([\d.e+-]*\d)", text)
    if found is None:
        sys.exit(f"reins check printed no figure after '{words}':\n{text}")
    return float(found[1])


def compare(what: str, estimated: float, measured: float) -> float:
    error = estimated / measured - 1
    print(f"  {what:<20} {estimated:9.2f} {measured:9.2f} {error:+7.0%}", flush=True)
    return abs(error)


def is_close(reins: Path, shape: Shape, folder: Path) -> bool:
    recipe = folder / "recipe.yaml"
    recipe.write_text(shape.recipe())
    estimate = output_of(reins, "check", recipe, folder=folder)
    measured = json.loads(output_of(reins, "bench", recipe, "--json", folder=folder))
    print(f"{shape.name:<22} {'estimate':>9} {'measured':>9} {'error':>7}   {measured['device']}")
    for phase, timing in PHASES.items():
        compare(f"{phase}, s", figure_after(phase, estimate), measured["phase_seconds"][timing])
    time = compare("step, s", figure_after("an estimate: about", estimate), measured["step_seconds"])
    memory = compare("peak memory, GiB", figure_after("likely peak", estimate), measured["peak_memory_bytes"] / 2**30)
    return time <= TIME_TOLERANCE and memory <= MEMORY_TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reins", type=Path, default=Path(__file__).resolve().parents[1] / "build/bin/reins")
    reins = parser.parse_args().reins.resolve()
    with tempfile.TemporaryDirectory() as folder:
        missed = [shape.name for shape in SHAPES if not is_close(reins, shape, Path(folder))]
    tolerances = f"{TIME_TOLERANCE:.0%} in time and {MEMORY_TOLERANCE:.0%} in memory"
    if missed:
        sys.exit(f"Not within {tolerances}: {', '.join(missed)}")
    print(f"All are within {tolerances}.")


if __name__ == "__main__":
    main()
