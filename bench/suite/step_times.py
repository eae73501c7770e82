"""Times Reins's training steps."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from bench.suite import floors, recipes
from bench.suite.floors import Work
from bench.suite.session import POLICY, STUDENT, Figures, Session, require, step_figures, typical
from bench.suite.workloads import ROOT, Workload, recipe_file

LORA = "policy.dtensor_cfg.lora_cfg.enabled=true"
QUICKSTART = ROOT / "configs" / "quickstart.yaml"
RESPONSE_TOKENS = "train/mean_gen_tokens_per_sample"
CHANCE_TOLERANCE = 0.1


def grpo(
    session: Session, recipe: str, model: str, workload: Workload, steps: int, overrides: Sequence[str] = ()
) -> Figures:
    shape, workload = session.shape(model), session.sized(workload)
    sizes = asdict(workload) | {"model": session.write_json("shape/config.json", shape).parent}
    sizes["steps"] = session.steps(steps)
    settings = [*(f"bench.{key}={value}" for key, value in sizes.items()), f"cluster.device={session.device}"]
    with session.reins("bench", recipe_file(recipe), *settings, *overrides, "--json") as process:
        figures: Figures = json.loads(process.finish())
    if "avg_trajectory_age" in figures:
        return figures  # The floor is a synchronous step's.
    if not session.options.tiny:  # CPUs get no estimate.
        with session.reins("check", recipe_file(recipe), *settings, *overrides) as process:
            figures |= _estimates(process.finish(), figures)
    return figures | {"floor": floors.grpo(Work(shape, workload, workload.lengths()), lora=LORA in overrides)}


def _estimates(checked: str, measured: Figures) -> Figures:
    """What `reins check` expected, and how far off it was."""
    found = re.findall(r"likely peak +([\d.]+) GiB.*an estimate: about ([\d.]+) s", checked, re.DOTALL)
    require(bool(found), f"reins check printed no estimates:\n{checked}")
    peak_bytes, seconds = float(found[0][0]) * 2**30, float(found[0][1])
    return {
        "estimate": {"step_seconds": seconds, "peak_memory_bytes": peak_bytes},
        "time_error_percent": 100 * abs(seconds / measured["step_seconds"] - 1),
        "memory_error_percent": 100 * abs(peak_bytes / measured["peak_memory_bytes"] - 1),
    }


def supervised(session: Session, algorithm: str, workload: Workload, steps: int) -> Figures:
    workload, steps, writer = session.sized(workload), session.steps(steps), session.writer()
    rows = writer.chats(workload, steps) if algorithm == "sft" else writer.pairs(workload, steps)
    figures = step_figures(
        session.train(recipes.supervised(session, algorithm, workload, steps, rows)).all_steps(steps)
    )
    _require_tokens(figures, workload, workload.lengths())
    return figures | {
        "floor": floors.supervised(algorithm, Work(session.shape(POLICY), workload, workload.lengths())),
        "tokens_per_second": figures["tokens"] / figures["step_seconds"],
    }


def distillation(session: Session, workload: Workload, steps: int) -> Figures:
    workload, steps = session.sized(workload), session.steps(steps)
    recipe = recipes.generating(session, "distillation", STUDENT, workload, steps, recipes.WHOLE_LENGTH)
    recipe["teacher"] = {"model_name": session.weights(POLICY)}
    figures = step_figures(session.train(recipe).all_steps(steps))
    _require_tokens(figures, workload, workload.lengths())
    student, teacher = (Work(session.shape(model), workload, workload.lengths()) for model in (STUDENT, POLICY))
    return figures | {"floor": floors.distillation(student, teacher)}


def ppo(session: Session, workload: Workload, steps: int, epochs: int, batches: int) -> Figures:
    """With the loss of NeMo RL's GSM8K recipe. That masks responses that are cut off; this trains on them too.

    Responses end by chance, so the floor is that of the expected lengths, scaled to the tokens that there were.
    """
    workload, steps = session.sized(workload), session.steps(steps)
    recipe = recipes.generating(session, "ppo", POLICY, workload, steps, recipes.stop_by_chance(session, workload))
    recipe["ppo"] |= {"ppo_epochs": epochs, "adv_estimator": {"gae_lambda": 1}}
    recipe["policy"]["train_global_batch_size"] = workload.samples // batches
    recipe["loss_fn"] = {"ratio_clip_max": 0.2, "ratio_clip_c": 3}
    recipe["value_loss_fn"] = {"cliprange": 0.5}
    logged = session.train(recipe).all_steps(steps)
    figures, lengths = step_figures(logged), workload.lengths_by_chance()
    share = figures["tokens"] / _tokens(workload, lengths)
    require(
        session.options.tiny or abs(share - 1) <= CHANCE_TOLERANCE,
        f"a step of {figures['step_seconds']:.2f} s had {share:.0%} of the workload's tokens",
    )
    floor = floors.ppo(Work(session.shape(POLICY), workload, lengths), epochs, batches)
    return figures | {
        "floor": {phase: seconds * share for phase, seconds in floor.items()},
        "mean_response_tokens": typical(logged, RESPONSE_TOKENS),
    }


def quickstart_recipe(session: Session, steps: int) -> dict[str, Any]:
    recipe = {
        "defaults": QUICKSTART,
        "grpo": {"max_num_steps": session.steps(steps), "val_at_start": False, "val_period": 0},
        "data": {"shuffle": False},  # So that the peer can be given the same questions.
        "cluster": {"device": "cpu", "max_restarts": 0},
    }
    if session.options.tiny:
        recipe["policy"] = {"model_name": session.weights(POLICY)}
    return recipe


def quickstart(session: Session, steps: int) -> Figures:
    logged = session.train(quickstart_recipe(session, steps)).all_steps(session.steps(steps))
    return step_figures(logged) | {"mean_response_tokens": typical(logged, RESPONSE_TOKENS)}


def _tokens(workload: Workload, lengths: Sequence[int]) -> int:
    return workload.samples * workload.prompt_tokens + sum(lengths)


def _require_tokens(figures: Figures, workload: Workload, lengths: Sequence[int]) -> None:
    """A masked row costs nothing, and would make the step look fast."""
    expected = _tokens(workload, lengths)
    require(figures["tokens"] == expected, f"a step had {figures['tokens']:.0f} tokens, and the workload {expected}")
