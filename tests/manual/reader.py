"""Follows a page as its reader would, from an empty folder. What cannot run is checked as far as it can be."""

import ast
import contextlib
import json
import re
import shlex
from collections import Counter
from pathlib import Path

import yaml

from tests.manual.command_line import UsageError, check_synopsis
from tests.manual.inspection import Inspector, bare, check_checkout_command, simple_commands
from tests.manual.pages import Block, Page
from tests.manual.terminal import Terminal, statements, syntax_error
from tests.support.paths import ROOT

# A block that is run must change nothing outside its folder.
SYSTEM_PROGRAM = r"(?<![\w./-])(sudo|apt|apt-get|pip3?|make|docker|kubectl|systemctl|sbatch|srun)\s"
ABSOLUTE_PATH = r"[\s=>]['\"]?/(?!dev/)\w"
# The commands of a checkout that take moments and write nothing.
CHEAP_IN_A_CHECKOUT = re.compile(r"python3? -m bench\.\w+ list|(python3? -m bench\.|bench/)\S+ --help")
LOADS_A_MODEL = re.compile(r"\.from_pretrained\(|\bpipeline\(")


class PageError(Exception):
    pass


class Reader:
    def __init__(self, page: Page, reins: Path, terminal: Terminal, nemo_checkout: Path):
        self.tally = Counter()  # Of blocks, by what was done with them.
        self._page = page
        self._terminal = terminal
        self._inspector = Inspector(str(reins), terminal.environment, nemo_checkout)

    def follow(self) -> None:
        if self._page.problems:
            raise PageError("\n".join(self._page.problems))
        for block in self._page.blocks:
            with self._at(block.line, block.text):
                self.tally[self._take(block)] += 1
        for line, span in self._page.code_spans():
            with self._at(line, span):
                self._check_mention(span.split())

    @contextlib.contextmanager
    def _at(self, line: int, text: str):
        try:
            yield
        except (UsageError, SyntaxError, ValueError, yaml.YAMLError) as error:
            raise PageError(f"{self._page.name}:{line}:\n{text.rstrip()}\n\n{error}") from None

    def _take(self, block: Block) -> str:
        if name := block.marks.get("file"):
            file = self._terminal.folder / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(block.text)
        if block.language == "sh":
            return self._take_commands(block)
        if block.language == "python":
            return self._take_python(block)
        if block.language == "yaml":
            return self._take_yaml(block)
        if name:
            return "written to a file"
        if block.language == "json":
            self._check_json(block.text)
            return "parsed as JSON"
        for line in re.findall(r"^(?:\$ |(?=reins [a-z]))(.*)", block.text, re.MULTILINE):
            self._check_mention(line.split())
        return "not run: output, a synopsis or source code"

    def _take_commands(self, block: Block) -> str:
        if error := syntax_error(block.text):
            raise UsageError(error)
        need, expected = block.marks.get("needs"), int(block.marks.get("exits", 0))
        commands = list(statements(block.text, block.line))
        ran = 0
        for line, command in commands:
            with self._at(line, command):
                parts = list(simple_commands(command))
                if not need and "file" not in block.marks:
                    self._refuse_outside_effects(command)
                    self._run(command, {expected} if line == commands[-1][0] else {0, expected})
                elif (
                    need == "checkout"
                    and all(CHEAP_IN_A_CHECKOUT.fullmatch(" ".join(part)) for part in parts)
                    and parts
                ):
                    self._run(f"(cd {shlex.quote(str(ROOT))}\n{command})", {0})
                else:
                    self._inspect(parts, expected)
                    continue
                ran += 1
        if ran == len(commands):
            return "run"
        return f"checked, not run: needs {need}" if need else "written to a file"

    def _inspect(self, parts: list[list[str]], expected_status: int) -> None:
        for words in parts:
            if expected_status:  # Its recipe may be the mistake that the page shows.
                self._check_mention(words)
            else:
                self._inspector.check_command(words, self._terminal.folder)

    def _take_python(self, block: Block) -> str:
        ast.parse(block.text)
        if "file" in block.marks:
            return "written to a file"
        if need := block.marks.get("needs"):
            return f"checked, not run: needs {need}"
        if not LOADS_A_MODEL.search(block.text):
            return "parsed as Python"
        self._run(f"python -c {shlex.quote(block.text)}", {0})
        return "run"

    def _take_yaml(self, block: Block) -> str:
        later = self._page.blocks[self._page.blocks.index(block) + 1 :]
        name = block.marks.get("file")
        shows_a_mistake = name and any("exits" in other.marks and name in other.text for other in later)
        if not shows_a_mistake:
            self._inspector.check_yaml(block.text, (self._terminal.folder / (name or "block")).parent)
        return "written to a file" if name else "checked as YAML"

    def _run(self, command: str, statuses: set[int]) -> None:
        status, output = self._terminal.run(command, may_fail=statuses != {0})
        if status not in statuses:
            raise UsageError(f"It ended with status {status}, not {max(statuses)}. Its output:\n{output[-4000:]}")

    @staticmethod
    def _refuse_outside_effects(command: str) -> None:
        if found := re.search(f"{SYSTEM_PROGRAM}|{ABSOLUTE_PATH}", bare(command)):
            raise UsageError(f"This would act outside the page's folder, at {found[0]!r}. Mark what the block needs")

    @staticmethod
    def _check_json(text: str) -> None:
        try:
            json.loads(text)
        except ValueError:
            for line in text.splitlines():
                json.loads(line)

    def _check_mention(self, words: list[str]) -> None:
        """A command in a sentence or in sample output, which may have placeholders."""
        if len(words) > 1 and words[0] == "reins":
            check_synopsis(self._inspector.reins, words[1:])
        elif words:
            check_checkout_command(words)
