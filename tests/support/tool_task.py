"""A task of two turns that a tiny model learns in seconds: to look a key up, and then to say what it found.

Each row has a table of its own, so a model that does not read the tool's result is right one time in four.
"""

import json
import random
from pathlib import Path

import torch

from tests.support.paths import ROOT
from tests.support.tiny_models import byte_tokenizer, teachable_llama

TOOL = ROOT / "examples" / "lookup_tool.py"
KEYS = "abcd"
VALUES = "1379"


def dabble(rng: random.Random) -> str:
    """Half the time it guesses. Otherwise it looks some key up, and may or may not say what it found."""
    key, found = rng.choice(KEYS), rng.choice(VALUES)
    text = f"<|user|>{key}<|end|><|assistant|>"
    if rng.random() < 0.5:
        return f"{text}{found}<|end|>"
    text += f"<lookup>{rng.choice(KEYS + 4 * key)}</lookup><|end|><|tool|>{found}<|end|><|assistant|>"
    return f"{text}{rng.choice(VALUES + 4 * found)}<|end|>"


def save_dabbler(folder: Path) -> str:
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(["<lookup>", "</lookup>"])
    tokenizer.add_tokens(["<|tool|>"], special_tokens=True)
    tokenizer.pad_token = tokenizer.eos_token
    model = teachable_llama(tokenizer, 32)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    rng = random.Random(0)
    for _ in range(300):
        batch = tokenizer([dabble(rng) for _ in range(48)], padding=True, return_tensors="pt")
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        model(**batch, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def write_rows(path: Path, count: int, seed: int) -> dict:
    rng = random.Random(seed)
    with path.open("w") as file:
        for key in rng.choices(KEYS, k=count):
            table = dict(zip(KEYS, rng.sample(VALUES, len(KEYS)), strict=True))
            print(json.dumps({"input": key, "output": table[key], "table": table}), file=file)
    return {"dataset_name": "ResponseDataset", "data_path": str(path), "env_name": "lookup"}


def tool_recipe(folder: Path, model: str, algorithm: str) -> dict:
    section = {"num_prompts_per_step": 8, "num_generations_per_prompt": 8, "max_num_steps": 40, "max_rollout_turns": 2}
    section |= {"val_at_start": True, "val_at_end": True, "val_period": 0}
    policy = {"model_name": model, "train_global_batch_size": 64, "max_total_sequence_length": 32}
    policy |= {"optimizer": {"kwargs": {"lr": 2e-3}}, "generation": {"max_new_tokens": 4}}
    return {
        algorithm: section,
        "policy": policy,
        "loss_fn": {"reference_policy_kl_penalty": 0},
        "data": {
            "train": write_rows(folder / "train.jsonl", 512, seed=1),
            "validation": write_rows(folder / "validation.jsonl", 256, seed=2),
        },
        "env": {"lookup": {"python": f"{TOOL}:step", "stop_strings": ["</lookup>"], "num_workers": 2}},
        "checkpointing": {"enabled": False},
    }
