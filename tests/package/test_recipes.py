"""The shipped recipes, by name, from a folder that holds nothing."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.paths import ROOT

NAMES = sorted(str(file.relative_to(ROOT / "configs").with_suffix("")) for file in (ROOT / "configs").rglob("*.yaml"))


def copy_of_the_build(build_dir: Path, prefix: Path) -> Path:
    shutil.copytree(build_dir / "share", prefix / "share")
    (prefix / "bin").mkdir()
    return Path(shutil.copy(build_dir / "bin/reins", prefix / "bin"))


@pytest.fixture
def reins(build_dir, tmp_path):
    def run(*arguments, exit_status=0, program=build_dir / "bin/reins"):
        result = subprocess.run([program, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == exit_status, result.stderr
        return result

    return run


def resolved(reins, recipe, **options) -> dict:
    return json.loads(reins("check", recipe, "--config-only", "--json", **options).stdout)


def test_every_recipe_is_listed_with_a_summary(reins):
    rows = [line.split(maxsplit=1) for line in reins("recipes").stdout.splitlines()]
    assert [name for name, _ in rows] == NAMES
    assert (ROOT / "configs/quickstart.yaml").read_text().startswith(f"# {dict(rows)['quickstart']}.")


@pytest.mark.parametrize("name", ["quickstart", "dapo", "bench/long_async"])
def test_a_name_gives_what_its_file_gives(reins, name):
    assert resolved(reins, name) == resolved(reins, ROOT / f"configs/{name}.yaml")


def test_a_file_of_that_name_comes_first_but_a_folder_does_not(reins, tmp_path):
    (tmp_path / "sft").mkdir()
    (tmp_path / "dpo").write_text("defaults: sft\nsft: {max_num_steps: 7}\n")
    assert resolved(reins, "sft")["sft"]["max_num_steps"] != 7
    assert resolved(reins, "dpo")["sft"]["max_num_steps"] == 7


def test_prompts_and_examples_are_found_through_a_link_to_a_moved_program(reins, build_dir, tiny_llama, tmp_path):
    (tmp_path / "link").symlink_to(copy_of_the_build(build_dir, tmp_path / "else where"))
    (tmp_path / "mine.yaml").write_text("defaults: [gdpo]\n")
    for recipe, prompt in [
        ("mine.yaml", "configs/prompts/think_then_answer.txt"),
        ("tool", "examples/lookup_prompt.txt"),
    ]:
        (tmp_path / "else where/share/reins" / prompt).write_text(f"The prompt of {recipe}")
        preview = reins("preview", recipe, f"policy.model_name={tiny_llama}", program=tmp_path / "link")
        assert f"The prompt of {recipe}" in preview.stdout


def test_grade_takes_a_name(reins, tmp_path):
    (tmp_path / "samples.jsonl").write_text('{"response": "It is 4", "ground_truth": "4"}\n')
    assert float(reins("grade", "samples.jsonl", "--config", "own-reward").stdout) == pytest.approx(0.97)


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ("quikstart", "the nearest shipped recipe is quickstart"),
        ("short", "the nearest shipped recipe is bench/short"),
        ("quickstart.yaml", "give its name alone: quickstart"),
        ("configs/bench/long.yaml", "give its name alone: bench/long"),
        ("mine.yaml", "one of those that `reins recipes` lists"),
        ("../configs/sft", "`reins recipes`"),
    ],
)
def test_a_wrong_name_gets_advice(reins, tmp_path, given, advice):
    (tmp_path / "child.yaml").write_text(f"defaults: {given}\n")
    for recipe in (given, "child.yaml"):
        error = reins("check", recipe, exit_status=2).stderr
        assert given in error
        assert advice in error


def test_copies_are_whole_and_an_edited_one_is_kept(reins, tmp_path):
    reins("recipes", "my/project")
    project = tmp_path / "my/project"
    for part in ("configs", "examples"):
        subprocess.run(["diff", "--recursive", "--exclude=__pycache__", ROOT / part, project / part], check=True)

    (project / "configs/sft.yaml").write_text("# Mine\n")
    (project / "configs/dpo.yaml").unlink()
    assert "Kept your own my/project/configs/sft.yaml;" in reins("recipes", "my/project").stderr
    assert (project / "configs/sft.yaml").read_text() == "# Mine\n"
    assert (project / "configs/dpo.yaml").exists()
    assert "is a file" in reins("recipes", "my/project/configs/sft.yaml", exit_status=2).stderr


def test_a_submitted_job_takes_the_examples_of_its_node(cluster, build_dir, tiny_llama, tmp_path):
    cluster.start_controller()
    small = ["grpo={max_num_steps:1,num_prompts_per_step:2,val_at_start:false,val_period:0}", "cluster.device=cpu"]
    cluster.reins = copy_of_the_build(build_dir, tmp_path / "login node")
    job = cluster.submit("own-reward", f"policy.model_name={tiny_llama}", *small)
    shutil.rmtree(tmp_path / "login node")

    cluster.reins = build_dir / "bin/reins"
    cluster.start_agent("a")
    cluster.wait_for_state(job, "finished")
    assert f"{build_dir}/share/reins/examples/reward.py" in (cluster.work / "logs/exp_001/config.yaml").read_text()
