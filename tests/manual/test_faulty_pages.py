"""The manual's tests can fail: each mistake that a page may hold is found, and named with its line."""

import re
from pathlib import Path

import pytest

from tests.manual.pages import Page
from tests.manual.reader import PageError
from tests.manual.references import dead_links, dead_mentions, missing_paths, unreachable_files

RECIPE = "grpo: {}\npolicy: {model_name: Qwen/Qwen3-0.6B}\ndata: {train: {dataset_name: arithmetic}}"


def block(text: str, mark: str = "", language: str = "sh") -> str:
    """Its text starts on line 3."""
    return f"{mark and f'<!-- {mark} -->'}\n```{language}\n{text}\n```\n"


def write(root: Path, text: str, name: str = "README.md") -> Page:
    (root / name).parent.mkdir(exist_ok=True)
    (root / name).write_text(text)
    return Page(root, name)


WITH_RECIPE = block(RECIPE, "file: job.yaml", "yaml")
GPU, CHECKOUT = "needs: gpu", "needs: checkout"
MISTAKES = {
    "a failing command": (block("true\nreins tokenise"), 4, "reins tokenise.*status 2.*tokenise"),
    "one in a pipe": (block("reins jobs | cat"), 3, "status 2"),
    "one before &&": (block("false && true\ntrue"), 3, "status 1"),
    "one before a semicolon": (block("false; true"), 3, "status 1"),
    "a server that ends": (block("reins controller &"), 3, "status 2.*--state-dir"),
    "a wrong key in a run": (WITH_RECIPE + block("reins run job.yaml grpo.max_num_step=1"), 9, "max_num_step"),
    "a value that shortening replaces": (WITH_RECIPE + block("reins run job.yaml grpo.max_num_steps=-7"), 9, "-7"),
    "a model that does not exist": (block("reins tokenize Qwen/Qwen3-0.5B"), 3, "no such model"),
    "an expected failure that succeeds": (block("false\ntrue", "exits: 1"), 4, "status 0, not 1"),
    "an absolute path": (block("HF_HOME=/shared reins --version"), 3, "outside the page's folder"),
    "an installation": (block("true && pip --version"), 3, "outside the page's folder"),
    "an unknown mark": (block("false", "skip: yes"), 1, "unknown mark"),
    "an unknown need": (block("false", "needs: luck"), 1, "unknown mark"),
    "a stray mark": (f"<!-- {GPU} -->\n\n", 1, "line before a fence"),
    "another name for sh": (block("false", language="bash"), 2, "one of the languages"),
    "bad syntax": (block("for x in", GPU), 3, "syntax error"),
    "an unknown command": (block("X=1 reins train job.yaml", GPU), 3, "no command train"),
    "an unknown option": (block("id=$(reins submit job.yaml \\\n  --wiat)", GPU), 3, "--wiat"),
    "a missing argument": (block("reins export results", GPU), 3, "DIR"),
    "an override": (WITH_RECIPE + block("reins run job.yaml sft.seed=1", GPU), 9, "sft"),
    "one in a container": (block("docker run reins run a.yaml grpo.sed=1", "needs: container"), 3, "grpo.sed"),
    "a recipe that is not shipped": (block("reins run quickstrat", GPU), 3, "quickstrat"),
    "a make target": (block("make tests", CHECKOUT), 3, "no target tests"),
    "a make variable": (block("make build JOB=2", CHECKOUT), 3, "does not use JOB"),
    "a ninja target": (block("ninja -C build drivers_bench", CHECKOUT), 3, "no target drivers_bench"),
    "a module": (block("python -m bench.suit run", CHECKOUT), 3, "no module bench.suit"),
    "a script": (block("scripts/absent.sh", CHECKOUT), 3, "no scripts/absent.sh"),
    "a recipe's key": (block(RECIPE + "\nloger: {log_dir: a}", "file: job.yaml", "yaml"), 3, "loger"),
    "a fragment's key": (block("checkpointing: {save_perod: 5}", language="yaml"), 3, "save_perod"),
    "JSON": (block('{"a": 1,}', language="json"), 3, "Expecting|trailing"),
    "Python": (block("AutoModel.from_pretrained('model')", language="python"), 3, "NameError"),
    "an option in a sentence": ("First.\n\nThen `reins check\nCONFIG --quick`.\n", 3, "no option --quick"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_with_its_line(mistake, follow, tmp_path):
    text, line, message = MISTAKES[mistake]
    with pytest.raises(PageError, match=re.compile(rf"^README.md:{line}:.*({message})", re.DOTALL)):
        follow(write(tmp_path, text))


def test_a_sound_page_keeps_its_state_and_leaves_no_server(follow, tmp_path):
    commands = f"mkdir sub && cd sub\nWORD=kept\nsleep 1000 &\nserver=$!\necho $server > '{tmp_path.name}'"
    text = block(commands) + block("kept", "file: word", "text") + block("grep $WORD word <<END\nEND\nkill -0 $server")
    text += block("false", "exits: 1") + block("false", GPU) + block("python -m bench.suite list", CHECKOUT)
    assert follow(write(tmp_path, text)) == {"run": 4, "written to a file": 1, "checked, not run: needs gpu": 1}
    (pid_file,) = tmp_path.parent.glob(f"page[0-9]*/work/sub/{tmp_path.name}")
    command_line = Path(f"/proc/{pid_file.read_text().strip()}/cmdline")
    assert not command_line.exists() or not command_line.read_bytes()


def test_what_leads_nowhere_is_found(tmp_path):
    write(tmp_path, "# `reins run`, again\n# Twice\n# Twice\n" + block("# Comment"), "docs/a.md")
    write(tmp_path, "[Back](../README.md)", "docs/lost.md")
    readme = write(
        tmp_path,
        "[a](docs/a.md#reins-run-again) [b](docs/a.md#twice-1) [c](https://example.com/c) `[d](d.md)` `base/error.h`\n"
        "[e](docs/a.md#comment)\n![f](docs/f.png)\n[g](#g) `base/eror.h` `engine/peak_memory_bytes`\n",
    )
    assert [problem.split()[:2] for problem in dead_links(readme)] == [
        ["README.md:2:", "docs/a.md#comment"],
        ["README.md:3:", "docs/f.png"],
        ["README.md:4:", "#g"],
    ]
    assert missing_paths(readme) == ["README.md:4: the repository has no base/eror.h"]
    assert unreachable_files(tmp_path) == ["docs/lost.md"]
    (tmp_path / "code.h").write_text("// See docs/a.md#twice.\n// And docs/b.md.\n")
    assert dead_mentions(tmp_path, "code.h") == ["code.h:2: docs/b.md leads nowhere"]
