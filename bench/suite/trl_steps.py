"""Runs a TRL trainer as a JSON file describes it, and prints each step's time.

TRL gets its faster settings: no activation recomputation, bfloat16 weights with no float32 masters on a GPU, and no
padding beyond the longest sample on CPUs. Loading, tokenising and collating are not timed.
"""

import argparse
import json
import re
import time
from pathlib import Path
from typing import Any

import torch
import trl
from datasets import Dataset
from transformers import PreTrainedTokenizerFast, TrainerCallback


class Stopwatch(TrainerCallback):  # type: ignore[misc]
    def __init__(self, gpu: bool) -> None:
        self._gpu = gpu
        self._start = 0.0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._start = self._now()

    def on_step_end(self, _arguments: Any, state: Any, *_: Any, **__: Any) -> None:
        print(f"trl step {state.global_step}: {self._now() - self._start:.4f} s", flush=True)

    def _now(self) -> float:
        if self._gpu:
            torch.cuda.synchronize()
        return time.perf_counter()


def last_number_is_right(completions: list[str], answer: list[str], **_: Any) -> list[float]:
    numbers = (re.findall(r"-?\d+", completion) for completion in completions)
    return [float(found[-1:] == [right]) for found, right in zip(numbers, answer, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path)
    job = json.loads(parser.parse_args().job.read_text())
    kind, gpu = job["trainer"], job["device"] == "cuda"
    loading = {"dtype": "bfloat16" if gpu else "float32"}
    settings = job["settings"] | ({} if gpu else {"pad_to_multiple_of": None})
    extras: dict[str, Any] = {}
    if kind == "GRPO":
        extras["reward_funcs"] = last_number_is_right
    if kind == "Distillation":
        extras["teacher_model"] = job["teacher"]
        settings["teacher_model_init_kwargs"] = loading
    config = getattr(trl, f"{kind}Config")(
        output_dir="trl",
        model_init_kwargs=loading,
        use_cpu=not gpu,
        bf16=gpu,
        gradient_checkpointing=False,
        lr_scheduler_type="constant",
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **settings,
    )
    getattr(trl, f"{kind}Trainer")(
        model=job["model"],
        args=config,
        processing_class=PreTrainedTokenizerFast.from_pretrained(job["model"]),
        train_dataset=Dataset.from_list([json.loads(line) for line in Path(job["rows"]).read_text().splitlines()]),
        callbacks=[Stopwatch(gpu)],
        **extras,
    ).train()


if __name__ == "__main__":
    main()
