"""Runs a TRL trainer as a JSON file describes it, and prints each step's time.

TRL gets its faster settings: no activation recomputation, and no padding beyond the longest sample on CPUs. The
printed times leave out loading, tokenising and collating.
"""

import argparse
import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import trl
from datasets import Dataset
from transformers import PreTrainedTokenizerFast, TrainerCallback

from bench.suite.session import STEP_SECONDS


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


class RewardLog(TrainerCallback):  # type: ignore[misc]
    """Writes each step's reward and whole time to metrics.jsonl, under Reins's names."""

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._last = time.perf_counter()

    def on_log(self, _arguments: Any, state: Any, *_: Any, logs: dict[str, float], **__: Any) -> None:
        if "reward" not in logs:
            return
        start, self._last = self._last, time.perf_counter()
        line = {"step": state.global_step, "train/reward": logs["reward"], STEP_SECONDS: self._last - start}
        with Path("metrics.jsonl").open("a") as file:
            print(json.dumps(logs | line), file=file)


def graded_by(command: list[str]) -> Callable[..., list[float]]:
    def reward(completions: list[str], ground_truth: list[str], **_: Any) -> list[float]:
        pairs = zip(completions, ground_truth, strict=True)
        lines = "".join(json.dumps({"response": text, "ground_truth": truth}) + "\n" for text, truth in pairs)
        return [float(grade) for grade in subprocess.check_output(command, input=lines, text=True).split()]

    return reward


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path)
    job = json.loads(parser.parse_args().job.read_text())
    kind, gpu = job["trainer"], job["device"] == "cuda"
    loading = {"dtype": job["dtype"]}
    settings = job["settings"] | ({} if gpu else {"pad_to_multiple_of": None})
    extras: dict[str, Any] = {}
    if kind == "GRPO":
        extras["reward_funcs"] = graded_by(job["grader"])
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
        callbacks=[Stopwatch(gpu), RewardLog()],
        **extras,
    ).train()


if __name__ == "__main__":
    main()
