"""Reads a Markdown page into its prose and its fenced blocks.

An HTML comment on the line before a fence marks the block:

    <!-- file: recipe.yaml -->   It is that file's content, and is written before later commands run
    <!-- needs: gpu -->          It cannot run here; or `cluster`, `container`, `account` or `checkout`
    <!-- exits: 2 -->            Its last command ends with that status, and so may any before it
"""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from tests.support.paths import ROOT

# There is one name for shell commands, so that none escape the test under another.
LANGUAGES = {"sh", "text", "python", "yaml", "json", "cpp", "cmake", "jinja", "csv", "proto", "ini", "diff"}
MARKS = {"file": r"\w[\w.-]*(/\w[\w.-]*)*", "needs": "gpu|cluster|container|account|checkout", "exits": r"[1-9]\d*"}


@dataclass
class Block:
    line: int  # Of its first line of text.
    language: str
    marks: dict[str, str]
    text: str = ""


@dataclass
class Page:
    root: Path
    name: str
    blocks: list[Block] = field(default_factory=list)
    prose: str = ""  # With a blank line for each line of a block, so that lines keep their numbers.
    problems: list[str] = field(default_factory=list)  # Of its fences and marks.

    def __post_init__(self):
        marks, block, fence, indent = {}, None, "", ""
        for number, line in enumerate(self.path.read_text().splitlines(), 1):
            prose = ""
            if block and line.strip() == fence:
                block = None
            elif block:
                block.text += line.removeprefix(indent) + "\n"
            elif opening := re.fullmatch(r"(\s*)(`{3,}|~{3,})([^`]*)", line):
                indent, fence, language = opening.groups()
                block, marks = self._open_block(number, language, marks), {}
            elif line.lstrip().startswith("<!--"):
                marks |= self._read_mark(number, line.strip())
            elif marks:
                self._complain(number - 1, "a mark belongs on the line before a fence")
                prose, marks = line, {}
            else:
                prose = line
            self.prose += prose + "\n"
        if block:
            self._complain(block.line - 1, "this fence is never closed")

    @property
    def path(self) -> Path:
        return self.root / self.name

    def find(self, pattern: str) -> Iterator[tuple[int, re.Match]]:
        """Each match in the prose, after its line."""
        for match in re.finditer(pattern, self.prose, re.MULTILINE):
            yield self.prose.count("\n", 0, match.start()) + 1, match

    def code_spans(self) -> Iterator[tuple[int, str]]:
        for line, match in self.find(r"(`+)((?:.|\n(?!\n))+?)\1"):
            yield line, " ".join(match[2].split())

    def _complain(self, line: int, problem: str) -> None:
        self.problems.append(f"{self.name}:{line}: {problem}")

    def _read_mark(self, number: int, line: str) -> dict[str, str]:
        mark = re.fullmatch(r"<!-- (\w+): (\S+) -->", line)
        if not mark or mark[1] not in MARKS or not re.fullmatch(MARKS[mark[1]], mark[2]):
            self._complain(number, f"unknown mark {line}; tests/manual/pages.py lists the marks")
            return {}
        return {mark[1]: mark[2]}

    def _open_block(self, number: int, language: str, marks: dict[str, str]) -> Block:
        if language not in LANGUAGES:
            self._complain(number, f"give this block one of the languages {', '.join(sorted(LANGUAGES))}")
        if "exits" in marks and (language != "sh" or "file" in marks):
            self._complain(number, "only commands have an exit status")
        self.blocks.append(Block(number + 1, language, marks))
        return self.blocks[-1]


def page_names(root: Path = ROOT) -> list[str]:
    return ["README.md", *sorted(str(file.relative_to(root)) for file in root.glob("docs/**/*.md"))]


@cache
def repository_files() -> list[str]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout.split("\0")
    return [name for name in names if (ROOT / name).is_file()]
