"""The algorithm that docs/extending.md adds: its patch applies, it compiles, and it learns."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.manual.pages import Page
from tests.support.launches import Launch
from tests.support.paths import ROOT

ALGORITHM = "algorithms/rft.cpp"
PATCH = ROOT / "tests/manual/rft.patch"
PAGE = Page(ROOT, "docs/extending.md")
PATCHED_FILES = re.findall(r"^--- a/(.*)", PATCH.read_text(), re.MULTILINE)


def run(command: list, folder: Path) -> str:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def overlay(tmp_path) -> Path:
    """A folder with the page's new file, and with patched copies of the files that the patch changes."""
    for name in PATCHED_FILES:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (source,) = (block.text for block in PAGE.blocks if block.marks.get("file") == ALGORITHM)
    (tmp_path / ALGORITHM).write_text(source)
    run(["git", "init"], tmp_path)
    run(["git", "apply", PATCH], tmp_path)
    return tmp_path


def compile_file(build_dir: Path, overlay: Path, name: str, *options) -> None:
    """With the flags that the build gives to its folder, and with the overlay's headers before the checkout's."""
    entries = json.loads((build_dir / "compile_commands.json").read_text())
    command = next(entry["command"] for entry in entries if Path(entry["file"]).parent == (ROOT / name).parent)
    compiler, *flags = shlex.split(command.partition(" -o ")[0])
    run([compiler, f"-I{overlay}", *flags, "-Werror", "-O0", *options, overlay / name], build_dir)


def relink(build_dir: Path, program: str, objects: list[Path], overlay: Path) -> None:
    """Objects that come first take the place of the libraries' own. The others hold, as a new enumerator is last."""
    command = run(["ninja", "-t", "commands", "-s", program], build_dir)
    linker, *words = shlex.split(command.split("&&")[1])
    (overlay / program).parent.mkdir(exist_ok=True)
    words[words.index("-o") + 1] = overlay / program
    run([linker, *objects, *words], build_dir)


def test_the_page_names_the_files_that_the_patch_changes():
    section = PAGE.prose.partition("## Adding an algorithm")[2].partition("\n## ")[0]

    assert sorted(re.findall(r"^\| `(\S+)`", section, re.MULTILINE)) == sorted(PATCHED_FILES)


def test_the_patch_applies_and_the_algorithm_compiles(build_dir, overlay):
    compile_file(build_dir, overlay, ALGORITHM, "-fsyntax-only")

    assert Path(ALGORITHM).name in (overlay / "algorithms/CMakeLists.txt").read_text().split()


@pytest.mark.soak
def test_the_algorithm_learns(build_dir, overlay, guesser, request):
    from tests.support.digit_task import assert_learns, digit_recipe

    for source in overlay.rglob("*.cpp"):
        compile_file(build_dir, overlay, source.relative_to(overlay), "-c", "-o", source.with_suffix(".o"))
    relink(build_dir, "bin/reins", list(overlay.rglob("*.o")), overlay)
    relink(build_dir, "bin/reins-worker", list((overlay / "spec").rglob("*.o")), overlay)
    (overlay / "recipe.yaml").write_text(json.dumps(digit_recipe(overlay, guesser, "rft")))

    job = Launch(overlay / "bin/reins", overlay, ["run", "recipe.yaml"], {})
    request.addfinalizer(job.clean_up)

    assert job.process.wait() == 0, job.stderr
    assert_learns(job)
