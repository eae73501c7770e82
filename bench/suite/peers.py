"""Times the same steps in TRL."""

import contextlib
import functools
import json
import operator
import re
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from bench.suite.process import CaseError, Process
from bench.suite.session import POLICY, STUDENT, Figures, Session, Skipped, require, timed
from bench.suite.step_times import quickstart_recipe
from bench.suite.synthetic import Row, write_rows
from bench.suite.workloads import Workload

STEP_LINE = re.compile(r"^trl .*?step \d+: ([\d.]+) s", re.MULTILINE)
TOKENS_A_PASS = 8192  # With padding. Their activations fit an H100 without recomputation, as do those of:
PAIRS_A_PASS = 4
SAMPLES_A_PASS = 32
GRPO_SETTINGS = {
    "num_generations": "grpo.num_generations_per_prompt",
    "seed": "grpo.seed",
    "beta": "loss_fn.reference_policy_kl_penalty",
    "epsilon": "loss_fn.ratio_clip_min",
    "epsilon_high": "loss_fn.ratio_clip_max",
    "max_completion_length": "policy.generation.max_new_tokens",
    "temperature": "policy.generation.temperature",
    "top_p": "policy.generation.top_p",
    "max_grad_norm": "policy.max_grad_norm",
    "learning_rate": "policy.optimizer.kwargs.lr",
    "weight_decay": "policy.optimizer.kwargs.weight_decay",
    "adam_epsilon": "policy.optimizer.kwargs.eps",
}


def grpo(session: Session, workload: str, steps: int) -> Figures:
    if session.options.peer is None:
        raise Skipped("it needs --peer")
    return _read(session.python(session.options.peer, workload, "--steps", str(session.steps(steps))))


def pairs(session: Session, trainer: str, workload: Workload, steps: int) -> Figures:
    workload, steps = session.sized(workload), session.steps(steps)
    settings = _batches(workload.prompts, PAIRS_A_PASS, steps)
    settings |= {"max_length": None, "train_sampling_strategy": "sequential"}
    rows = session.writer().pairs(workload, steps)
    return _train(session, rows, trainer=trainer, model=session.weights(POLICY), settings=settings)


def distillation(session: Session, workload: Workload, steps: int) -> Figures:
    workload, steps = session.sized(workload), session.steps(steps)
    settings = _batches(workload.samples, SAMPLES_A_PASS, steps) | {"max_completion_length": workload.cap}
    rows = session.writer().questions([workload.prompt_tokens] * workload.prompts * steps)
    models = {"model": session.weights(STUDENT), "teacher": session.weights(POLICY)}
    return _train(session, rows, trainer="Distillation", settings=settings, **models)


def quickstart(session: Session, steps: int) -> Figures:
    file = session.write_json("recipe.yaml", quickstart_recipe(session, steps))
    with session.reins("fetch", file) as process:
        process.finish()
    job = grpo_job(session, file) | {"device": "cpu", "dtype": "float32"}
    return _read(session.module("trl_steps", session.write_json("job.json", job)))


def grpo_job(session: Session, file: Path) -> dict[str, Any]:
    """TRL's version of a GRPO recipe: its prompts in the file's order, its settings, and its reward.

    A setting that the file lacks stays at TRL's default. A run's config.yaml lacks none.
    """
    with session.reins("check", file, "--json") as process:
        recipe = json.loads(process.finish())
    loop, policy = recipe["grpo"], recipe["policy"]
    steps, prompts = loop["max_num_steps"], loop["num_prompts_per_step"]
    with session.reins("preview", file, "--json", "--count", str(prompts * steps)) as process:
        shown = [json.loads(line) for line in process.finish().splitlines()]
    longest = max(len(row["token_ids"]) for row in shown) + policy["generation"]["max_new_tokens"]
    at_once = min(SAMPLES_A_PASS, max(TOKENS_A_PASS // longest, 1))
    settings = _batches(prompts * loop["num_generations_per_prompt"], at_once, steps)
    for name, key in GRPO_SETTINGS.items():
        with contextlib.suppress(KeyError):
            settings[name] = functools.reduce(operator.getitem, key.split("."), recipe)
    rows = ({"prompt": row["prompt"], "ground_truth": row["ground_truth"]} for row in shown)
    return {
        "trainer": "GRPO",
        "model": policy["model_name"],
        "rows": write_rows(session.folder / "rows.jsonl", rows),
        "grader": [session.options.reins, "grade", "-", "--config", file],
        "settings": settings | {"shuffle_dataset": False},
    }


def _batches(rows: int, most_at_once: int, steps: int) -> dict[str, Any]:
    at_once = next(size for size in range(most_at_once, 0, -1) if rows % size == 0)
    return {"per_device_train_batch_size": at_once, "gradient_accumulation_steps": rows // at_once, "max_steps": steps}


def _train(session: Session, rows: Iterable[Row], **job: object) -> Figures:
    # On a GPU, TRL is fastest with no float32 masters.
    job |= {"device": session.device, "dtype": "bfloat16" if session.device == "cuda" else "float32"}
    job["rows"] = write_rows(session.folder / "rows.jsonl", rows)
    return _read(session.module("trl_steps", session.write_json("job.json", job)))


def _read(process: Process) -> Figures:
    """A peer is slow, so the steps that it finished count even if it then failed or ran out of time."""
    figures: Figures = {"versions": {package: version(package) for package in ("trl", "transformers", "torch")}}
    with process:
        try:
            process.finish()
        except CaseError as error:
            if not STEP_LINE.search(process.output()):
                raise
            figures["cut_short"] = str(error)
    seconds = [float(found) for found in STEP_LINE.findall(process.output())]
    require(bool(seconds), f"the peer printed no line such as 'trl step 1: 2.5 s':\n{process.output()}")
    return timed(seconds) | figures
