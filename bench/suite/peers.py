"""Times the same steps in TRL."""

import json
import re
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from bench.suite.process import CaseError, Process
from bench.suite.session import POLICY, STUDENT, Figures, Session, Skipped, require, timed
from bench.suite.step_times import quickstart_recipe
from bench.suite.synthetic import Row, write_rows
from bench.suite.workloads import Workload

STEP_LINE = re.compile(r"^trl .*?step \d+: ([\d.]+) s", re.MULTILINE)
# Either is about 8,000 tokens with padding, whose activations fit an H100 without recomputation.
PAIRS_A_PASS = 4
SAMPLES_A_PASS = 32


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
    with session.reins("check", file, "--json") as process:
        recipe = json.loads(process.finish())
    policy, steps = recipe["policy"], recipe["grpo"]["max_num_steps"]
    prompts, generations = recipe["grpo"]["num_prompts_per_step"], recipe["grpo"]["num_generations_per_prompt"]
    with session.reins("preview", file, "--json", "--count", str(prompts * steps)) as process:
        shown = [json.loads(line) for line in process.finish().splitlines()]
    settings = _batches(prompts * generations, SAMPLES_A_PASS, steps) | {
        "num_generations": generations,
        "max_completion_length": policy["generation"]["max_new_tokens"],
        "learning_rate": policy["optimizer"]["kwargs"]["lr"],
        "beta": recipe["loss_fn"]["reference_policy_kl_penalty"],
        "shuffle_dataset": False,
    }
    rows = ({"prompt": row["prompt"], "answer": row["ground_truth"]} for row in shown)
    return _train(session, rows, trainer="GRPO", model=policy["model_name"], settings=settings, device="cpu")


def _batches(rows: int, most_at_once: int, steps: int) -> dict[str, Any]:
    at_once = min(rows, most_at_once)
    return {"per_device_train_batch_size": at_once, "gradient_accumulation_steps": rows // at_once, "max_steps": steps}


def _train(session: Session, rows: Iterable[Row], **job: object) -> Figures:
    job = {"device": session.device, "rows": write_rows(session.folder / "rows.jsonl", rows)} | job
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
