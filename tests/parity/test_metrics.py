"""`reins check-metrics` against Python's own `eval`, and event files against TensorBoard."""

import json
import math
import random
import re
import statistics
import subprocess

import pytest

DATA = {
    "loss": {str(step): 2 / (step + 1) + step % 3 / 7 for step in range(13)},
    "sparse": {"0": 0.25, "5": -1.5, "10": 0.75, "15": 3.0},
    "one": {"7": 0.1},
    "empty": {},
}


def in_range(series, start, end):
    past_last = max(map(int, series)) + 1
    start, end = start + past_last * (start < 0), end + past_last * (end <= 0)
    return sorted(value for step, value in series.items() if start <= int(step) < end)


def mean(value, range_start=1, range_end=0, ignore_top_p=0.0):
    assert 0 <= ignore_top_p <= 1
    values = in_range(value, range_start, range_end)
    return statistics.mean(values[: max(1, int(len(values) * (1 - ignore_top_p)))])


NAMES = {
    "data": DATA,
    "min": lambda value: min(value.values()),
    "max": lambda value: max(value.values()),
    "mean": mean,
    "median": lambda value, range_start=1, range_end=0: statistics.median(in_range(value, range_start, range_end)),
    "ratio_above": lambda value, threshold: sum(v >= threshold for v in value.values()) / max(1, len(value)),
}

# Each $name stands for any form of that name. Operators mostly go unbracketed, which puts precedence to the test.
GRAMMAR = {
    "metric": ['"loss"', "'loss'", '"loss"', '"sparse"', "'sparse'", '"one"', '"empty"', '"absent"'],
    "series": ["data[$metric]"],
    "whole": ["0", "1", "2", "3", "7", "-1", "-2", "-6", "1_0"],
    "step": ['"5"', "'10'", '"0"', '"7"', '"05"', "5", "str(2 + 3)"],
    "leaf": ["$whole", "$whole", "0.5", ".25", "3.", "1e-3", "2.5E+1", "1.1", "True", "False", "$series[$step]"],
    "list": [
        "list($series.values())",
        "[$number, $number]",
        "sorted(($number, $leaf,))",
        "[v * $leaf for v in $series.values() if v < $leaf]",
        "[int(k) + v for k, v in $series.items()][$whole:]",
        "list(range($whole, $whole))[:$whole]",
    ],
    "number": [
        *(f"$number {sign} $number" for sign in ("+", "-", "*", "/")),
        *(f"($leaf {sign} $leaf)" for sign in ("//", "%")),
        *(
            "-$number",
            "+$number",
            "($number)",
            "(-2 ** 1 ** $whole)",
            "(abs($leaf) ** $leaf)",
            "($number if $test else $leaf)",
        ),
        *(
            "abs($number)",
            "int($leaf)",
            "float($leaf)",
            "round($leaf)",
            "round($leaf, 1)",
            "len($series)",
            "len($list)",
        ),
        *("min($series)", "max($series)", "mean($series)", "median($series)", "ratio_above($series, $leaf)"),
        *("mean($series, $whole, $whole)", "median($series, $whole, range_end=$whole)"),
        *("mean($series, ignore_top_p=$leaf)", "sum($list)", "$list[$whole]", "$series.get($step, $leaf)", "$leaf"),
    ],
    "sign": ["<", "<=", ">", ">=", "==", "!="],
    "test": [
        *("$leaf $sign $leaf", "$number $sign $leaf", "$leaf $sign $number $sign $leaf", "$metric in data"),
        *("$step not in $series", "$leaf in $list", "$list == $list", "not $test", "$test and $test", "$test or $test"),
        *("all(v $sign $leaf for v in $list)", "any([v for v in $list])", "bool($series)", "($leaf or $leaf) == $leaf"),
    ],
}


def generate(form, draw, depth=3):
    def expand(match):
        name = "leaf" if depth <= 0 and match[1] in ("number", "test") else match[1]
        return generate(draw.choice(GRAMMAR[name]), draw, depth - 1)

    return re.sub(r"\$([a-z]+)", expand, form)


@pytest.fixture
def check(build_dir, tmp_path):
    """check(PATH or NeMo's JSON, CHECK...) gives (status, value, message) for each check."""

    def run(source, *checks, status=None):
        if isinstance(source, dict):
            (tmp_path / "merged.json").write_text(json.dumps(source, indent=2))
            source = tmp_path / "merged.json"
        checks = [" " + text for text in checks]  # Or one that starts with a minus would be an option.
        command = [build_dir / "bin" / "reins", "check-metrics", source, *checks]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=120)
        if status == 2:
            assert done.returncode == 2, done.stdout
            return done.stderr
        header, *lines = done.stdout.splitlines()
        assert header.split() == ["Status", "Check", "Value", "Message"]
        rows = []
        for line, text in zip(lines, checks, strict=True):
            value, _, message = line[header.index("Check") + len(text) :].strip().partition("  ")
            rows.append((line[:4], value, message.strip()))
        assert done.returncode == any(row[0] == "FAIL" for row in rows)
        return rows

    return run


def test_generated_checks_agree_with_python(check):
    draw = random.Random(1)
    numbers = [generate("$number", draw) for _ in range(2000)]
    tests = [generate("$test", draw) for _ in range(2000)]
    # Comparing with None shows any value, and raises nothing.
    checks = [f"({text}) != None" for text in numbers] + tests
    errors = 0
    for index, (text, (status, value, message)) in enumerate(zip(numbers + tests, check(DATA, *checks), strict=True)):
        try:
            expected = eval(text, dict(NAMES))
        except (ArithmeticError, AssertionError, LookupError, ValueError):
            errors += 1
            assert (status, value) == ("FAIL", "N/A"), text
            continue
        assert value != "N/A", (text, message)
        if index >= len(numbers):
            assert (status == "PASS") == bool(expected), text
        elif " if " not in text:  # Otherwise the value shown may be that of the condition.
            assert type(eval(value)) is type(expected), text
            assert eval(value) == pytest.approx(expected, rel=1e-12, abs=1e-12), text
    assert 200 < errors < 2000


def test_the_checks_of_nemo_rl_recipes(check):
    def series(value, first=1):
        return {str(step): value(step) for step in range(first, 131)}

    data = {
        "train/reward": series(lambda step: step / 128),
        "train/loss": series(lambda step: 8 / step),
        "validation/accuracy": {"0": 0.125, "40": 0.5, "100": 0.75},
        "train/token_mult_prob_error": series(lambda step: 9.0 if step == 7 else 1.03125),
        "train/critic/loss": series(lambda step: step / 32, first=0),
    }
    expected = {
        'data["train/reward"]["100"] > 0.85': ("FAIL", "0.78125"),
        "data['validation/accuracy']['100'] > 0.7": ("PASS", "0.75"),
        'data["validation/accuracy"]["40"] > 0.42': ("PASS", "0.5"),
        'data["train/loss"]["130"] < 0.1': ("PASS", repr(8 / 130)),
        'mean(data["train/reward"], -6, -1) > 0.6': ("PASS", repr(127 / 128)),
        'mean(data["train/reward"], -3, 0) > 0.6': ("PASS", repr(129 / 128)),
        'mean(data["validation/accuracy"]) == 0.625': ("PASS", "0.625"),
        'median(data["train/token_mult_prob_error"]) < 1.1': ("PASS", "1.03125"),
        'max(data["train/token_mult_prob_error"]) < 1.05': ("FAIL", "9.0"),
        'mean(data["train/token_mult_prob_error"], ignore_top_p=0.05) < 1.05': ("PASS", "1.03125"),
        'ratio_above(data["train/token_mult_prob_error"], 1.1) < 0.1': ("PASS", repr(1 / 130)),
        'min(data["train/critic/loss"]) >= 0': ("PASS", "0.0"),
        'max(data["train/critic/loss"]) < 6.0': ("PASS", "4.0625"),
        '"train/loss" in data and len(data["train/loss"]) == 130': ("PASS", "130"),
    }
    assert [row[:2] for row in check(data, *expected)] == list(expected.values())


def test_a_bad_check_fails_alone_and_runs_nothing(check, tmp_path):
    causes = {
        "__import__('os').system('touch ran')": "no function __import__",
        "open('ran', 'w')": "no function open",
        "data.__class__": "expected `(`",
        "(lambda: 1)()": "column 3",
        'data["los"]["1"] < 1': "no metric 'los'",
        'data["loss"]["13"] < 1': "the last is 12",
        'data["loss"][1] < 1': 'write ["1"]',
        'data["loss"] < 1': "pick a step",
        'data["loss] < 1': "closing quote",
        'mean(data["loss"], 20, 30) < 1': "no step from 20",
        "max(1, 2) < 3": "max(value)",
        "1 = 1": "column 4",
        "": "expected a value",
        "9 ** 9 ** 9": "too large",
        "len(range(10 ** 18))": "operations",
        "all(all(a for b in range(9999)) for a in range(9999))": "operations",
        "(" * 2000 + "1" + ")" * 2000: "nests",
        "-" * 4000 + "1": "nests",
        "1+" * 3000 + "1": "longer than",
    }
    *failures, last = check(DATA, *causes, "1+" * 2000 + "1 == 2001")
    for (status, value, message), cause in zip(failures, causes.values(), strict=True):
        assert (status, value) == ("FAIL", "N/A") and cause in message
    assert last[0] == "PASS"
    assert not (tmp_path / "ran").exists()


def test_no_summary_hides_a_value_that_is_not_a_number(check):
    data = {"NaN": {"1": 1.0, "2": math.nan, "3": 2.0}, "big": {"1": -math.inf, "2": math.inf}}
    checks = [f'{function}(data["NaN"]) < 9' for function in ("min", "max", "mean", "median")]
    assert [row[:2] for row in check(data, *checks)] == [("FAIL", "nan")] * 4
    assert [row[1] for row in check(data, 'min(data["big"])', 'max(data["big"])')] == ["-inf", "inf"]


def test_launches_read_as_one_series(check, tmp_path):
    def write(number, text):
        (tmp_path / f"logs/exp_{number}").mkdir(parents=True)
        (tmp_path / f"logs/exp_{number}/metrics.jsonl").write_text(text)

    write("999", '{"step":1,"a":1}\n{"step":2,"a":2,"b":null}\n{"step":3,"a":3}\n{"step":4,"a":')
    write("1000", '\ufeff{"step":3,"a":30}\r\n\r\n{"step":4,"a":40}')
    write("1001", "")
    values = 'list(data["a"].values()) == '
    assert check(tmp_path / "logs", values + "[1, 2, 30, 40]", 'data["b"]["2"] < 1') == [
        ("PASS", "a list of 4", ""),
        ("FAIL", "nan", "the condition is false"),
    ]
    assert check(tmp_path / "logs/exp_999", values + "[1, 2, 3]")[0][0] == "PASS"
    renamed = (tmp_path / "logs/exp_1000/metrics.jsonl").rename(tmp_path / "saved.txt")
    assert check(renamed, values + "[30, 40]")[0][0] == "PASS"

    write("1002", '{"step":5,"a":\n{"step":6,"a":6}\n')
    assert "exp_1002/metrics.jsonl:1" in check(tmp_path / "logs", "True", status=2)
    assert "log_dir" in check(tmp_path, "True", status=2)
    assert "cannot read" in check(tmp_path / "absent", "True", status=2)
    assert "does not map steps" in check({"loss": 1}, "True", status=2)


def test_tensorboard_reads_what_a_job_logged(launch, tiny_recipe, check):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    job = launch("run", tiny_recipe, "++logger.tensorboard_enabled=true", "++checkpointing.enabled=false").finish()
    events = EventAccumulator(str(job.log_folder / "tensorboard")).Reload()

    assert events.file_version == 2
    read = {(tag, event.step): event.value for tag in events.Tags()["scalars"] for event in events.Scalars(tag)}
    logged = {(name, line["step"]): value for line in job.metrics for name, value in line.items() if name != "step"}
    assert read == pytest.approx(logged, rel=1e-6)
    assert 0 in read.values()
    assert check(job.folder / "logs", 'len(data["train/loss"]) == 3')[0][0] == "PASS"
