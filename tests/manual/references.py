"""What pages and source files point at: links, headings and the repository's files."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from tests.manual.pages import Page, repository_files
from tests.support.paths import ROOT

SOURCE_ENDINGS = r"/|\.(h|cpp|cuh?|proto|py|sh|js|md|ya?ml|jsonl?|txt|cmake|svg|png|sbatch|service)|Dockerfile"
# Paths in NeMo RL's repository that read like ours.
NEMO_PATHS = ("examples/configs/", "examples/prompts/", "examples/run_", "tests/check_metrics.py")


def anchors(page: Page) -> set[str]:
    """As GitHub names the headings."""
    found, seen = set(), Counter()
    for _, heading in page.find(r"^#+ (.*)"):
        name = re.sub(r"[^\w\- ]", "", re.sub(r"\]\(.*?\)", "", heading[1]).lower()).replace(" ", "-")
        found.add(f"{name}-{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return found


def links(page: Page) -> Iterator[tuple[int, str]]:
    """Those within the repository."""
    for line, match in page.find(r"`[^`]*`|\]\(([^)\s]+)|^\[[^\]]+\]: (\S+)|\b(?:src|srcset|href)=\"([^\"]+)"):
        if match.lastindex and not re.match(r"\w+:", match[match.lastindex]):
            yield line, unquote(match[match.lastindex])


def file_of(page: Page, link: str) -> Path:
    name = link.partition("#")[0]
    return (page.path.parent / name if name else page.path).resolve()


def is_dead(file: Path, anchor: str) -> bool:
    if not file.exists():
        return True
    return bool(anchor) and file.suffix == ".md" and anchor not in anchors(Page(file.parent, file.name))


def dead_links(page: Page) -> list[str]:
    return [
        f"{page.name}:{line}: {link} leads nowhere"
        for line, link in links(page)
        if is_dead(file_of(page, link), link.partition("#")[2]) or not file_of(page, link).is_relative_to(page.root)
    ]


def unreachable_files(root: Path) -> list[str]:
    """The pages and pictures in docs/ to which no chain of links leads from the README."""
    reached, pending = set(), [root / "README.md"]
    while pending:
        file = pending.pop()
        if file not in reached and file.suffix == ".md" and file.exists():
            page = Page(file.parent, file.name)
            pending += [file_of(page, link) for _, link in links(page)]
        reached.add(file)
    files = (file for file in root.glob("docs/**/*") if file.suffix in (".md", ".png", ".svg"))
    return sorted(str(file.relative_to(root)) for file in files if file not in reached)


def dead_mentions(root: Path, name: str) -> list[str]:
    """Of the manual, in a source file's comments and messages."""
    return [
        f"{name}:{number}: {match[0]} leads nowhere"
        for number, line in enumerate((root / name).read_text(errors="replace").splitlines(), 1)
        for match in re.finditer(r"(?<![\w/])(docs/[\w/-]+\.(?:md|png|svg))(?:#([\w-]+))?", line)
        if is_dead(root / match[1], match[2])
    ]


def is_missing_path(word: str) -> bool:
    """Whether it reads as a file or folder of the repository, and is none."""
    folders = {name.partition("/")[0] for name in repository_files() if "/" in name}
    path = re.fullmatch(rf"(([\w.]+)(?=/)[\w/.*-]*(?:{SOURCE_ENDINGS}))(:\w+)?", word)
    if not path or path[2] not in folders or word.startswith(NEMO_PATHS):
        return False
    return not any(ROOT.glob(re.sub(r"\b[A-Z]{3,}\b", "*", path[1])))  # A word in capitals is a placeholder.


def missing_paths(page: Page) -> list[str]:
    written = {block.marks.get("file") for block in page.blocks}
    return [
        f"{page.name}:{line}: the repository has no {word}"
        for line, span in page.code_spans()
        for word in span.split()
        if word not in written and is_missing_path(word)
    ]
