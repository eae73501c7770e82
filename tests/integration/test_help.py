"""Every `--help`, found from the top-level one, and the examples in it."""

import os
import re
import subprocess

import pytest

# An example that has parsed gets no further than one of these, on a machine that has nothing.
NOTHING_HERE = (
    "Unset HF_HUB_OFFLINE",
    "say where the controller is",
    "--state-dir: cannot make",
    "add --cpu",
    "holds no checkpoint",
    "logs",
)


@pytest.fixture
def shell(build_dir, tmp_path):
    """With no hub, no controller, no GPU and no home folder, so that no example trains or serves."""
    environment = {"PATH": f"{build_dir / 'bin'}:{os.defpath}", "HOME": os.devnull, "HF_HUB_OFFLINE": "1"}
    environment["CUDA_VISIBLE_DEVICES"] = ""

    def run(line):
        return subprocess.run(
            ["bash", "-c", line],
            cwd=tmp_path,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    return run


def commands_in(listing: str) -> list[str]:
    return re.findall(r"^  ([a-z-]+)  ", listing.partition("Examples:")[0], re.MULTILINE)


def examples_in(text: str) -> list[str]:
    return [line.strip() for line in text.partition("Examples:\n")[2].splitlines() if not line.startswith("  #")]


def test_every_help_fits_a_terminal_and_has_examples_that_parse(shell):
    commands = commands_in(shell("reins --help").stdout)
    assert {"run", "check-metrics", "drain"} <= set(commands)

    examples = []
    for program in ["reins", "reins-worker", "reins driver", *(f"reins {command}" for command in commands)]:
        shown = shell(f"{program} --help")
        assert (shown.returncode, shown.stderr) == (0, "")
        assert max(map(len, shown.stdout.splitlines())) <= 100, program
        own = examples_in(shown.stdout)
        assert own, program
        assert program.split()[-1] not in commands or all(program in example for example in own)
        examples += [example for example in own if example not in examples]

    for example in examples:
        # A benchmark needs nothing from outside, so a check of the same words stands in for its run.
        done = shell(example.replace("reins bench", "reins check --config-only"))
        assert "Usage:" not in done.stderr, example
        assert done.returncode == 0 or any(lack in done.stderr for lack in NOTHING_HERE), (example, done.stderr)
    for example in (example for example in examples if "reins bench" in example):
        assert "--heartbeat-timeout is 0" in shell(f"{example} --heartbeat-timeout=0").stderr


def test_help_is_given_however_it_is_asked_for(shell):
    general, of_run = shell("reins --help").stdout, shell("reins run --help").stdout
    assert shell("reins help").stdout == shell("reins -h").stdout == general
    assert shell("reins help run").stdout == shell("reins run quickstart --nonsense -h").stdout == of_run
    alone = shell("reins")
    assert (alone.returncode, alone.stdout, alone.stderr) == (2, "", general)
