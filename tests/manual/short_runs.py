"""What the manual's commands find as `reins`: the real one, with overrides appended that cut a job short."""

import json
import os
import subprocess

from tests.manual.command_line import UsageError, parse

STEPS = 2
TURNS = 2
# A command that names a number of steps up to this gets them, since the commands after it may count on them.
MOST_STEPS_ASKED = 40
TRAINING_SECTIONS = ("grpo", "ppo", "sft", "dpo", "rm", "distillation")
SMALL_BENCH = (
    "++bench={prompts:2,generations:2,prompt_tokens:16,median:4,cap:8}",
    "++bench.model={vocab_size:512,hidden_size:32,intermediate_size:64,num_hidden_layers:1,head_dim:16}",
)


def shortening(reins: str, words: list[str]) -> list[str]:
    """No override for a command that is refused as it stands, so that none can hide a mistake."""
    if words[:1] not in (["run"], ["submit"], ["bench"]):
        return []
    try:
        given = parse(reins, words)
    except UsageError:
        return []
    if not given:
        return []
    checked = subprocess.run([reins, "check", "--json", given["CONFIG"], *given["OVERRIDE"]], capture_output=True)
    if checked.returncode != 0:
        return []
    recipe = json.loads(checked.stdout)
    if "bench" in recipe:
        return list(SMALL_BENCH)
    overrides = []
    for name in recipe.keys() & TRAINING_SECTIONS:
        section = recipe[name] or {}
        asked = any(f"{name}.max_num_steps=" in override for override in given["OVERRIDE"])
        if not 0 <= section.get("max_num_steps", -1) <= (MOST_STEPS_ASKED if asked else STEPS):
            overrides.append(f"++{name}.max_num_steps={STEPS}")
        if section.get("max_rollout_turns", 1) > TURNS:
            overrides += [f"++{name}.max_rollout_turns={TURNS}", f"++{name}.max_val_samples=8"]
        if section.get("use_dynamic_sampling"):  # A stand-in is seldom right, so few of its groups have a signal.
            overrides.append(f"++{name}.dynamic_sampling_max_gen_batches=1000")
    return overrides


def become_reins(reins: str, words: list[str]) -> None:
    os.execv(reins, [reins, *words, *shortening(reins, words)])
