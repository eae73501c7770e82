"""The suite of learning runs: its verdicts, its comparison with TRL, and its flagship recipes."""

import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import yaml

from bench.learning import comparison, curves, recipes
from bench.learning.curves import Curve
from bench.suite.workloads import ROOT
from tests.support.digit_task import DIGITS, digit_recipe, write_questions
from tests.support.probes import ask


@pytest.fixture
def learning(build_dir):
    def run(command, *arguments):
        program = [] if command in ("list", "plot") else ["--reins", build_dir / "bin/reins"]
        words = [sys.executable, "-m", "bench.learning", command, *program, *arguments]
        return subprocess.run(words, cwd=ROOT, capture_output=True, text=True, check=False)

    return run


def test_each_recipe_gets_its_own_verdict_and_only_a_pass_passes(learning, guesser, tmp_path):
    recipe = digit_recipe(tmp_path, guesser, "grpo")
    recipe["grpo"]["max_num_steps"] = 2
    (tmp_path / "digits.yaml").write_text(json.dumps(recipe))
    (tmp_path / "broken.yaml").write_text(json.dumps(recipe | {"grop": {}}))
    suite = tmp_path / "checks.toml"
    suite.write_text("""
        broken = {gpus = 0, checks = ['True']}
        digits = {gpus = 0, checks = ['0 <= data["train/reward"]["2"] <= 1']}
        strict = {gpus = 0, recipe = "digits.yaml", checks = ['True', 'data["train/reward"]["2"] > 1']}
        huge = {gpus = 4096, checks = ['True']}
    """)

    def run(out, *names):
        result = learning("run", "--suite", suite, "--out", tmp_path / out, *names)
        last_lines = result.stdout.splitlines()[-(len(names) or 4) :]
        return result.returncode, [" ".join(line.split()[:4]) for line in last_lines]

    status, (broken, digits, strict, huge) = run("all")
    assert status == 1 and digits.startswith("digits passed in")
    assert (broken, strict) == ("broken FAILED: `reins run`", "strict FAILED: `reins check-metrics`")
    assert huge == "huge not run: it"
    assert run("one", "digits")[0] == 0
    assert run("none", "huge")[0] == 1


def test_reins_and_trl_learn_the_same_task_alike(learning, guesser, tmp_path):
    recipe = digit_recipe(tmp_path, guesser, "grpo")
    recipe["grpo"] |= {"val_at_start": False, "val_at_end": False}
    recipe["data"] = {"train": write_questions(tmp_path / "q.jsonl", [(d, d) for d in DIGITS * 99])}
    recipe["loss_fn"] = {"reference_policy_kl_penalty": 0}
    (tmp_path / "digits.yaml").write_text(json.dumps(recipe))

    result = learning("compare", "--recipe", tmp_path / "digits.yaml", "--seeds", "1", "--out", tmp_path / "runs")

    assert "times as fast" in result.stdout, result.stderr
    runs = {run.system: run for run in curves.below(tmp_path / "runs")}
    assert all(len(run.rewards) == 40 and run.seconds == sorted(run.seconds) for run in runs.values())
    assert min(runs["Reins"].final_reward, runs["TRL"].final_reward) > runs["Untrained"].final_reward + 0.2
    assert runs["Reins"].final_reward == pytest.approx(runs["TRL"].final_reward, abs=0.15)
    assert learning("plot", tmp_path / "curves.svg", f"Digits <1>={tmp_path / 'runs'}").returncode == 0
    assert {"Digits <1>", *runs} <= set(ElementTree.parse(tmp_path / "curves.svg").getroot().itertext())


@pytest.mark.parametrize(("reward", "seconds", "holds"), [(0.5, 19, True), (0.39, 19, False), (0.9, 21, False)])
def test_the_comparison_holds_only_with_both_the_reward_and_the_speed(reward, seconds, holds):
    def run(system, last_reward, last_second):
        return Curve(system, "", [0, 1, 1, last_reward], [1, 2, 3, last_second], [])

    runs = [run("Untrained", 0, 9), run("Reins", reward, seconds), run("TRL", 0.4, 90), run("TRL", 0.6, 110)]
    assert comparison.report(runs)[1] is holds


def test_a_gain_is_split_by_what_was_wrong_with_the_missed_answers(learning, tmp_path):
    right, wrong = ("It is 7", 1, "stop_token"), ("It is 77", 0, "stop_token")
    misread, endless = ("The answer is 3 + 3, plus 1, so 7", 0, "stop_token"), ("1 1 1", 0, "length")
    buried = ("7.00 and 1 make 8", 0, "stop_token")
    pairs = [(before, right) for before in (misread, misread, buried, endless, wrong, wrong, wrong, right, right)]
    pairs.append((right, wrong))
    for side in (0, 1):
        fields = ("response", "rewards", "stop_reason")
        samples = [
            dict(zip(fields, pair[side], strict=True), data_location=f"q:{row}", ground_truth="7")
            for row, pair in enumerate(pairs)
        ]
        (tmp_path / f"{side}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in samples[:: 1 - 2 * side]))

    assert learning("gain", tmp_path / "0.jsonl", tmp_path / "1.jsonl").stdout.splitlines() == [
        "10 questions: 30.0% to 90.0%, +60.0 points (standard error 21.0)",
        "  +20.0 from answers that ended in the right number, but were misread",
        "  +10.0 from answers that had the right number earlier in their text",
        "  +10.0 from answers that ran past the length limit",
        "  +20.0 from answers that never reached the right number",
    ]


def resolved(build_dir, file):
    def flat(value, key):
        if not isinstance(value, dict):
            return {key: value}
        return {k: v for name, inner in value.items() for k, v in flat(inner, f"{key}.{name}".lstrip(".")).items()}

    (reply,) = ask(build_dir, "config_probe", [["job", str(file)]])
    return flat(yaml.safe_load(reply["answer"]["yaml"]), ""), reply["answer"]["without_effect"]


def test_every_recipe_of_the_suite_is_listed_and_asks_for_its_gpus(build_dir):
    listed = recipes.select(recipes.SUITE, [])
    assert set(recipes.SUITE.parent.glob("*.yaml")) <= {recipe.file for recipe in listed}
    for recipe in listed:
        keys, without_effect = resolved(build_dir, recipe.file)
        assert keys["cluster.num_nodes"] * keys["cluster.gpus_per_node"] == max(recipe.gpus, 1)
        assert not without_effect


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("ppo-qwen2.5-1.5b-gsm8k", "llm/ppo-qwen2.5-1.5b-gsm8k-1n8g-megatron.yaml"),
        ("ppo-r1-distill-7b-math", "llm/ppo-dsr1-7b-math-8n8g-megatron.yaml"),
        ("grpo-smolvlm2-clevr", "vlm/vlm_grpo-smolvlm2-2.2b-instruct-clevr-1n2g-dtensor2tp1.v2.yaml.disabled"),
    ],
)
def test_a_flagship_recipe_has_nemo_rls_settings(build_dir, public_data, monkeypatch, name, theirs):
    monkeypatch.chdir(public_data / "nemo-configs")
    files = [recipes.select(recipes.SUITE, [name])[0].file, f"examples/configs/recipes/{theirs}"]
    ours, original = (resolved(build_dir, file)[0] for file in files)  # With their defaults, so all that has an effect.
    # NeMo RL's script sets the steps. Its prompts are its own, and `auto` precision is its bfloat16.
    apart = re.compile(r".*(max_num_steps|prompt_file|precision|checkpoint_dir)|logger\..*|policy\.scheduler\..*")
    compared = [key for key in ours if not apart.fullmatch(key)]
    assert len(compared) > 50
    assert {key: ours[key] for key in compared} == {key: original.get(key) for key in compared}
    steps = f"{next(key for key in ours if key.endswith('.max_num_steps'))}=130"
    our_rates, their_rates = ask(build_dir, "config_probe", [["rates", str(file), steps] for file in files])
    assert our_rates["answer"] == pytest.approx(their_rates["answer"], rel=1e-9, abs=0)
