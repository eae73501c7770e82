"""The controller's page and the file of `reins compare`, in a real browser."""

import itertools
import json
import os
import shutil
import signal
import statistics
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.launches import ENDLESS, PATIENCE_SECONDS, read_lines
from tests.support.paths import ROOT

MARKUP = """</script><script>window.ran = 1</script><img src=x onerror="window.ran = 1"><!-- &amp;"""

expect.set_options(timeout=1000 * PATIENCE_SECONDS / 5)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, the content policy is broken, or anything comes from a second origin."""
    page = browser.new_page()
    problems, origins = [], set()
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: "Failed to load" in message.text or problems.append(message.text))
    page.on("request", lambda request: origins.add(tuple(request.url.split("/")[:3])))
    yield page
    assert page.evaluate("window.ran") is None
    assert page.locator("main img, main script").count() == 0
    assert (problems, len(origins)) == ([], 1)
    page.close()


def start(cluster) -> tuple[str, str]:
    cluster.start_controller()
    credentials = json.loads(cluster.credentials.read_text())
    return credentials["page"].partition("#")[0], credentials["page_token"]


def chart(page, metric: str):
    return page.locator(f'figure[data-metric="{metric}"]')


def drawn_points(page, metric: str) -> list[list[tuple[float, ...]]]:
    """Of each run's unsmoothed line, in pixels."""
    lines = chart(page, metric).locator("g.series > polyline:first-of-type")
    expect(lines.first).to_be_attached()
    texts = lines.evaluate_all("lines => lines.map(line => line.getAttribute('points'))")
    return [[tuple(map(float, point.split(","))) for point in text.split()] for text in texts]


def assert_drawn(points, values) -> None:
    """Heights are a falling linear function of the values."""
    heights = [y for _, y in points]
    scale = (max(heights) - min(heights)) / (max(values) - min(values))
    assert heights == pytest.approx([max(heights) - scale * (value - min(values)) for value in values], abs=0.2)


def means_of_spans(lines: list[dict], metric: str) -> list[float]:
    """The values themselves, unless the job got further than 512 steps."""
    span = 1
    while lines[-1]["step"] // span - lines[0]["step"] // span >= 512:
        span *= 2
    spans = itertools.groupby(lines, lambda line: line["step"] // span)
    return [statistics.mean(line[metric] for line in part) for _, part in spans]


def test_the_page_needs_the_token_and_outlasts_the_controller(cluster, page, tiny_recipe):
    url, token = start(cluster)
    cluster.submit(tiny_recipe, "--name=waiting")
    page.goto(url)
    page.get_by_label("Token").fill("wrong")
    page.get_by_role("button", name="Open").click()
    expect(page.get_by_text("The controller refused that token")).to_be_visible()
    assert "waiting" not in page.content()

    page.get_by_label("Token").fill(f" {token} ")
    page.keyboard.press("Enter")
    row = page.locator('tr[data-job="1"]')
    expect(row).to_contain_text("queued")
    expect(row).to_contain_text(cluster.status(1)["reason"].splitlines()[0])
    expect(page.get_by_text("No nodes yet")).to_be_visible()

    cluster.stop_controller()
    expect(page.get_by_text("The controller does not answer")).to_be_visible()
    cluster.restart_controller()
    cluster.run("cancel", 1)
    expect(row).to_contain_text("cancelled")
    expect(page.locator("#problem")).to_be_hidden()

    page.goto(f"{url}#job=99")
    expect(page.locator("#problem")).to_contain_text("99")


def test_the_page_follows_a_job_through_a_restart_and_shows_its_text_as_text(cluster, page, tiny_recipe):
    url, token = start(cluster)
    cluster.start_agent("node-a")
    questions = cluster.work / "questions.jsonl"
    questions.write_text((json.dumps({"input": MARKUP, "output": "3"}) + "\n") * 12)
    job = cluster.submit(
        tiny_recipe,
        *ENDLESS,
        f"--name={MARKUP}",
        f"data.train.data_path={questions}",
        "+data.train.split_validation_size=4",
        "policy.max_total_sequence_length=256",
        "grpo.val_period=3",
        "checkpointing.enabled=true",
        "checkpointing.save_period=4",
    )
    page.goto(f"{url}#token={token}")
    expect(page.locator(".node")).to_contain_text(f"job {job}")
    assert token not in page.url
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator("main h1")).to_have_text(MARKUP)

    cluster.wait_for_job(job, lambda status: status["checkpoint_step"] > 0, "it saved")
    expect(chart(page, "train/loss")).to_be_visible()
    (worker,) = cluster.worker_pids()
    os.kill(worker, signal.SIGKILL)
    fault = cluster.wait_for_job(job, lambda status: len(status["log_folders"]) == 2, "it restarted")
    cluster.wait_for_step(job, fault["step"] + 5)
    cluster.run("cancel", job)
    status = cluster.wait_for_state(job, "cancelled")

    last = status["step"]
    expect(page.locator(".title .pill")).to_have_text("cancelled")
    expect(page.locator(".tiles")).to_contain_text("Ran for")  # They are drawn after the curves.
    expect(page.locator(".notice.restarts")).to_contain_text("SIGKILL")
    expect(page.locator(".log")).to_contain_text(f"step {last}/")
    expect(page.get_by_label("Step", exact=True)).to_have_value(str(last))
    folders = [Path(folder) for folder in status["log_folders"]]
    lines = {line["step"]: line for folder in folders for line in read_lines(folder / "metrics.jsonl")}
    steps = [lines[step] for step in range(1, last + 1)]
    (points,) = drawn_points(page, "performance/tokens_per_sec")  # It differs from one attempt to the next.
    assert_drawn(points, means_of_spans(steps, "performance/tokens_per_sec"))
    share = sum(line["timing/train/generation"] for line in steps) / sum(
        line["timing/train/total_step_time"] for line in steps
    )
    shown = page.locator(".phases span:has-text('Generation') + b + small").inner_text()
    assert float(shown.rstrip("%")) == pytest.approx(100 * share, abs=0.06)

    # A tiny model does not write markup, so it is put in its mouth.
    file = folders[-1] / f"train_data_step{last - 1}.jsonl"
    samples = read_lines(file)
    samples[16] |= {"response": MARKUP, "extracted_answer": MARKUP, "rewards": 0.75, "reward_parts": {MARKUP: 1}}
    file.write_text("".join(json.dumps(sample) + "\n" for sample in samples))
    page.get_by_label("Earlier step").click()
    expect(page.get_by_label("Step", exact=True)).to_have_value(str(last - 1))
    page.locator(".prompts button").nth(1).click()
    expect(page.locator(".prompt pre")).to_contain_text(MARKUP)
    assert page.locator(".sample pre").all_text_contents() == [sample["response"] for sample in samples[16:32]]
    assert page.locator(".sample .reward").all_text_contents() == [
        f"{sample['rewards']:g}" for sample in samples[16:32]
    ]

    page.get_by_role("button", name="Validation").click()
    expect(page.get_by_label("Step", exact=True)).to_have_value(str(last // 3 * 3))
    expect(page.locator(".sample")).to_have_count(1)
    page.get_by_role("button", name="All").click()
    page.get_by_label("Filter metrics").fill("engine/")
    expect(page.locator("figure")).to_have_count(sum(name.startswith("engine/") for name in steps[-1]))


def test_the_page_shows_the_size_that_a_job_was_scaled_to(cluster, page, tiny_recipe):
    url, token = start(cluster)
    separate = "++policy.generation.colocated={enabled:false,resources:{gpus_per_node:1}}"
    job = cluster.submit(tiny_recipe, separate, "++cluster.gpus_per_node=2")
    cluster.run("scale", job, "--generators=3", "--nodes=2")
    page.goto(f"{url}#token={token}")
    expect(page.get_by_text("queued").first).to_be_visible()
    page.goto(f"{url}#job={job}")
    expect(page.locator("p.about")).to_contain_text("2 nodes of 1 CPU worker + 3 generators")
    expect(page.get_by_text("0 / 3")).to_be_visible()


def test_the_page_shows_an_evaluation(cluster, page, tiny_llama):
    url, token = start(cluster)
    cluster.start_agent("node-a")
    overrides = (f"generation.model_name={tiny_llama}", "data.size=2", "generation.max_new_tokens=4")
    job = cluster.submit(ROOT / "configs" / "eval.yaml", *overrides)
    page.goto(f"{url}#token={token}&job={job}")
    expect(chart(page, "validation/score")).to_be_visible()
    expect(page.locator(".prompts button")).to_have_count(2)
    expect(page.locator(".sample")).to_have_count(8)


def write_launch(folder: Path, config: dict, rewards: dict[int, float | None], **others) -> None:
    folder.mkdir(parents=True)
    (folder / "config.yaml").write_text(json.dumps(config))
    timing = {"timing/train/total_step_time": 2, "timing/train/generation": 1.5}
    lines = [{"step": step, "train/reward": reward} | timing | others for step, reward in rewards.items()]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.fixture
def compare(build_dir, tmp_path):
    def run(*arguments, exit_status=0):
        command = [build_dir / "bin" / "reins", "compare", *arguments]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == exit_status, result.stderr
        return result

    return run


def test_compare_draws_runs_together_in_one_file(compare, tmp_path, page):
    write_launch(tmp_path / "a" / "exp_001", {"lr": 9}, {1: 0.1, 2: 0.9, 3: 0.9})
    write_launch(tmp_path / "a" / "exp_002", {"lr": 1, "note": MARKUP}, {2: 0.2, 3: 0.4, 4: None})
    long_run = {step: 0.5 + (step == 1234) for step in range(1, 3001)}
    write_launch(tmp_path / "<b>", {"lr": 2}, long_run, **{MARKUP: 1})
    compare("a", "<b>")

    page.goto((tmp_path / "compare.html").as_uri())
    assert page.locator(".differences td").all_text_contents() == ["lr", "1", "2", "note", MARKUP, "not set"]
    assert page.locator(".runs .run").all_text_contents() == ["a", "<b>"]
    resumed, long = drawn_points(page, "train/reward")
    assert_drawn(resumed, [0.1, 0.2, 0.4])
    assert len(long) <= 512
    expect(chart(page, "train/reward")).to_contain_text("1 not finite")
    expect(chart(page, "train/reward").locator("svg")).to_contain_text("1.5")  # The axis takes in the spike.

    page.get_by_role("button", name="By time").click()
    area = chart(page, "train/reward").locator(".chart")
    area.hover(position={"x": area.bounding_box()["width"] - 2, "y": 50})
    expect(area.locator(".readout")).to_contain_text("After 1 h 40 min")
    page.get_by_label("<b>").uncheck()
    assert len(drawn_points(page, "train/reward")) == 1
    page.get_by_role("button", name="All").click()
    page.get_by_label("<b>").check()
    expect(page.get_by_role("heading", name=MARKUP)).to_be_visible()


def test_compare_prints_only_what_differs_and_no_secret(compare, tmp_path):
    same = {"seed": 1, "data": [{"path": "x"}]}
    write_launch(tmp_path / "a", same | {"lr": 1.0, "sets": [{"n": 1}], "wandb": {"api_key": "hunter2-a"}}, {1: 0})
    write_launch(tmp_path / "b", same | {"lr": 1, "sets": [{"n": 2}], "title": "\x1b[2J"}, {1: 0})
    (tmp_path / "nemo.json").write_text('{"train/reward": {"1": 0.5}}')
    result = compare("a", "b", "nemo.json", "--output", "out.html")
    rows = [line.split() for line in result.stdout.splitlines()]
    assert [row[0] for row in rows] == ["Key", "sets.0.n", "title", "wandb.api_key"]
    assert rows[:2] == [["Key", "a", "b"], ["sets.0.n", "1", "2"]]
    assert "\x1b" not in result.stdout
    assert "hunter2" not in result.stdout + (tmp_path / "out.html").read_text()
    assert "nemo.json has no config.yaml" in result.stderr
    assert compare("a", "a", "--output", "out.html").stdout == "The configs are the same\n"
    write_launch(tmp_path / "new", same, {})
    assert "new has no whole line of metrics" in compare("a", "new").stderr


def test_compare_refuses_bad_input_and_writes_over_nothing_else(compare, tmp_path):
    write_launch(tmp_path / "a", {}, {1: 0})
    (tmp_path / "empty").mkdir()
    metrics = (tmp_path / "a" / "metrics.jsonl").read_text()
    for arguments, message in [
        ((), "give from 1 to 64 runs"),
        (("a", "missing"), "missing"),
        (("a", "empty"), "empty has no metrics.jsonl"),
        (("a", "--output", "no/out.html"), "not a folder"),
        (("a", "--output", "a/metrics.jsonl"), "not an earlier comparison"),
        (("a", "--output", "a"), "not an earlier comparison"),
    ]:
        assert message in compare(*arguments, exit_status=2).stderr
    assert (tmp_path / "a" / "metrics.jsonl").read_text() == metrics
    assert not (tmp_path / "compare.html").exists()
