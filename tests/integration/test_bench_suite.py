"""The benchmark suite's floors, its handling of cases that go wrong, and its tables. Nothing here is timed."""

import json
import re
import subprocess
import sys
from dataclasses import asdict, replace
from xml.etree import ElementTree

import psutil
import pytest

from bench.suite import chart, floors, report, results, runner
from bench.suite.cases import Case
from bench.suite.results import Result
from bench.suite.session import Options
from bench.suite.workloads import CONTEXT, LONG, SHAPES, SHORT, Workload, recipe_file


@pytest.mark.parametrize(
    ("model", "workload"),
    [
        ("Qwen2.5-1.5B", SHORT),
        ("Qwen2.5-1.5B", LONG),
        ("Qwen3-0.6B", CONTEXT),
        ("Llama-3.2-1B", Workload(300, 1, 77, 100, 0.8, 300)),
    ],
)
def test_floors_agree_with_reins_check(build_dir, tmp_path, model, workload):
    (tmp_path / "config.json").write_text(json.dumps(SHAPES[model]))
    sizes = [f"bench.{key}={value}" for key, value in (asdict(workload) | {"model": tmp_path}).items()]
    printed = subprocess.check_output([build_dir / "bin" / "reins", "check", recipe_file("short"), *sizes], text=True)
    (theirs,) = re.findall(r"at least ([\d.]+) s", printed)
    ours = sum(floors.grpo(floors.Work(SHAPES[model], workload, workload.lengths())).values())
    assert round(ours, len(theirs.partition(".")[2])) == float(theirs)


@pytest.mark.parametrize("model", ["Llama-3.2-1B", "Llama-3.2-3B", "Qwen2.5-1.5B", "Qwen2.5-7B", "Qwen3-0.6B"])
def test_shapes_are_the_published_models(public_data, model):
    published = json.loads((public_data / "models" / model.lower() / "config.json").read_text())
    published.setdefault("head_dim", published["hidden_size"] // published["num_attention_heads"])
    ours = {field: value for field, value in SHAPES[model].items() if field != "max_position_embeddings"}
    assert ours == {field: published[field] for field in ours}


def test_a_case_that_hangs_or_fails_stops_no_other_and_leaves_no_process(tmp_path):
    file, started = tmp_path / "results.jsonl", []

    def hang(session):
        start = "import subprocess as s; p = s.Popen(['sleep', '99'], start_new_session=True); print(p.pid); p.wait()"
        with session.python("-c", start) as process:
            while not process.output().endswith("\n"):
                assert process.running()
            started.append(psutil.Process(int(process.output())))
            process.finish()

    def count_earlier_results(_):
        return {"earlier": len(file.read_text().splitlines())}

    cases = [Case(name, "", "", 1, work) for name, work in {"a": hang, "b": len, "c": count_earlier_results}.items()]
    runner.run(cases, Options(sys.executable, tmp_path, True, None, None), file, budget=None, limit=0.2)

    hung, broken, last = results.read([file]).values()
    assert (hung.status, broken.status, last.status) == ("failed", "failed", "measured")
    assert "time limit" in hung.reason and "TypeError" in broken.reason
    assert last.figures == {"earlier": 2}
    assert not started[0].is_running() or started[0].status() == psutil.STATUS_ZOMBIE


def step(case, *seconds, hardware="H100 <80GB>"):
    figures = {
        "step_seconds": seconds[-1],
        "each_step_seconds": seconds,
        "phase_seconds": {"generation": 3, "policy_and_reference_logprobs": 1, "policy_training": 2.5},
        "floor": {"generation": 1, "scoring": 1, "training": 2},
        "peak_memory_bytes": 2**30,
    }
    return Result(case, "today", hardware, tiny=False, figures=figures)


def test_tables_compare_like_with_like_and_show_what_was_missed(tmp_path):
    file = tmp_path / "results.jsonl"
    for result in [
        step("short", 9, 6),
        step("short", 9, 8),
        Result("short", "today", "H100 <80GB>", tiny=False, status="skipped", reason="no time"),
        replace(step("short-trl", 80), run="yesterday"),
        step("dpo", 9, 8),
        step("dpo-trl", 90, 80, hardware="H200"),
        step("long", 9, 8),
        Result(
            "long", "today", "H100 <80GB>", tiny=False, status="failed", reason="reins failed:\nstep 1\nout of memory\n"
        ),
    ]:
        results.append(file, result)
    latest = results.read([file])

    lines = report.markdown(latest).splitlines()

    def row(case):
        return next(line for line in lines if line.startswith(f"| `{case}`"))

    assert row("short").endswith("| 8.00 s | 4.00 s | 2.00 | 80.0 s†‡ | 10.0 | 1.0 GiB | 7 s, **missed** |")
    assert row("dpo").endswith("| 2x TRL, not known |")
    assert row("long") == "| `long` | failed | reins failed: out of memory |"
    labels = list(ElementTree.fromstring(chart.svg(latest)).itertext())
    assert {"short", "3.00", "2.50", "1.50", "8.00 s", "4.00 s"} <= set(labels) and "long" not in labels
