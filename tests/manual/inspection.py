"""Checks what can be known of commands and recipes without running them. Each check raises a UsageError."""

import importlib.util
import json
import re
import shlex
import subprocess
import tempfile
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml

from tests.manual.command_line import UsageError, is_command, parse
from tests.manual.pages import repository_files
from tests.manual.references import NEMO_PATHS, is_missing_path
from tests.manual.short_runs import TRAINING_SECTIONS
from tests.support.paths import ROOT

ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
LEADING_WORDS = {"sudo", "env", "time", "exec", "if", "then", "else", "do", "while", "until", "!"}
# The top-level keys of YAML that is for Kubernetes or Prometheus.
OTHER_PROGRAMS_KEYS = {"apiVersion", "scrape_configs", "rule_files"}


def bare(statement: str) -> str:
    """Without its line continuations, here-documents and comments."""
    text = re.sub(r"<<-? ?(['\"]?)(\w+)\1(.*)\n(?:.*\n)*?\s*\2\n", r"\3\n", statement.replace("\\\n", " "))
    return re.sub(r"""('[^']*'|"(?:\\.|[^"\\])*")|(?<!\S)#.*""", lambda match: match[1] or "", text)


def simple_commands(statement: str) -> Iterator[list[str]]:
    """The words of each command in a pipeline, list or substitution, from its program on and with no redirection."""
    text = bare(statement)
    substitution = r"\$\(([^()]*)\)"
    for inner in re.findall(substitution, text):
        yield from simple_commands(inner)
    lexer = shlex.shlex(re.sub(substitution, "$X", text) + "\n", posix=True, punctuation_chars="();&|<>\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    words, redirected = [], False
    for word in lexer:
        if re.fullmatch(r"[<>&]*[<>][<>&]*", word):
            words, redirected = words[:-1] if words[-1:] == ["2"] else words, True
        elif re.fullmatch(r"[();&|\n]+", word):
            if words:
                yield words
            words, redirected = [], False
        elif not redirected and (words or not (word in LEADING_WORDS or ASSIGNMENT.match(word))):
            words.append(word)


@cache
def build_files() -> str:
    names = (name for name in repository_files() if name.endswith(("CMakeLists.txt", ".cmake")))
    return "\n".join((ROOT / name).read_text() for name in names)


def check_make(words: list[str]) -> None:
    makefile = (ROOT / "Makefile").read_text()
    for word in words:
        if ASSIGNMENT.match(word):
            if not re.search(rf"\$[({{]+{word.partition('=')[0]}\b", makefile):
                raise UsageError(f"the Makefile does not use {word.partition('=')[0]}")
        elif re.fullmatch(r"[a-z][\w-]*", word) and not re.search(rf"^([\w-]+ )*{word}( [\w-]+)*:", makefile, re.M):
            raise UsageError(f"the Makefile has no target {word}")


def check_ninja(words: list[str]) -> None:
    """By the CMake files, since a build without CUDA lacks some targets."""
    declared = set(re.findall(r"\b(?:add_executable|add_library|add_custom_target|reins_\w+)\(([\w-]+)", build_files()))
    for before, word in zip(["", *words], words, strict=False):
        is_target = not word.startswith("-") and before not in ("-C", "-j")
        if is_target and not {word, word.removesuffix("_test"), word.removeprefix("reins_")} & declared:
            raise UsageError(f"the build has no target {word}")


def check_script(source: list[Path], words: list[str]) -> None:
    text = "".join(file.read_text() for file in source)
    for option in (word.partition("=")[0] for word in words if re.match(r"--[a-z]", word)):
        if option != "--help" and option not in text:
            raise UsageError(f"{source[0].relative_to(ROOT)} has no option {option}")


def check_module(name: str, words: list[str]) -> None:
    path = ROOT / name.replace(".", "/")
    if source := [*path.parent.glob(f"{path.name}.py"), *path.glob("__main__.py")]:
        check_script(source, words)
    elif (ROOT / name.partition(".")[0]).exists() or not importlib.util.find_spec(name.partition(".")[0]):
        raise UsageError(f"there is no module {name}")


def check_checkout_command(words: list[str]) -> None:
    """Its make targets and variables, CMake options, ninja targets, Python modules, and the repository's scripts."""
    program = Path(words[0]).name
    for option in re.findall(r"-D(REINS_\w+)", " ".join(words)):
        if option not in build_files():
            raise UsageError(f"the build has no option {option}")
    if program == "make":
        check_make(words[1:])
    elif program == "ninja":
        check_ninja(words[1:])
    elif program in ("python", "python3") and words[1:2] == ["-m"] and words[2:]:
        check_module(words[2], words[3:])
    elif words[0] in repository_files():
        check_script([ROOT / words[0]], words[1:])


def smallest_recipes() -> Iterator[dict]:
    """One for each algorithm."""
    model, data = {"model_name": "model"}, {"dataset_name": "arithmetic"}
    for name in TRAINING_SECTIONS:
        recipe = {name: {}, "policy": model, "data": {"train": data, "validation": data}}
        yield recipe | ({"teacher": model} if name == "distillation" else {})
    yield {"eval": {}, "generation": model, "data": data}


@dataclass
class Inspector:
    reins: str
    environment: dict[str, str]
    nemo_checkout: Path  # It may be absent.

    def check_command(self, words: list[str], folder: Path) -> None:
        check_checkout_command(words)
        for word in words:
            if is_missing_path(word) and not (folder / word).exists():
                raise UsageError(f"the repository has no {word}")
        if (arguments := self._arguments_of_reins(words)) is None:
            return
        given = parse(self.reins, arguments)
        if recipe := given.get("CONFIG") or given.get("config"):
            # The value of a shell variable is not known here.
            self._check_job(recipe, [word for word in given["OVERRIDE"] if not re.search(r"\$\w", word)], folder)

    def check_yaml(self, text: str, folder: Path) -> None:
        """A recipe, or a part of one that some algorithm takes: from the top, or from within `policy`."""
        values = yaml.safe_load(text)
        if OTHER_PROGRAMS_KEYS & set(values):
            return
        with tempfile.TemporaryDirectory() as scratch:
            if "defaults" in values or "bench" in values:
                recipes = [text]
            else:
                bodies = (text, "policy:\n" + textwrap.indent(text, "  "))
                bases = self._write_smallest_recipes(Path(scratch), values)
                recipes = [f"defaults: {base}\n{body}" for body in bodies for base in bases]
            # Beside the reader's files, which it may name.
            files = [folder / f".block{number}.yaml" for number in range(len(recipes))]
            for file, recipe in zip(files, recipes, strict=True):
                file.write_text(recipe)
            self._check_any([[file] for file in files], folder)

    def _arguments_of_reins(self, words: list[str]) -> list[str] | None:
        """Also where another program starts it, as a container's or the batch script."""
        if Path(words[0]).name == "reins":
            return words[1:]
        for index, word in enumerate(words[1:-1], 1):
            if word.endswith("reins.sbatch") and words[0] == "sbatch":
                return ["run", *words[index + 1 :]]
            names_reins = re.fullmatch(r"(.*/)?reins(\.sif|:[\w.]+)?", word) and words[index - 1] != "-n"
            if names_reins and is_command(self.reins, words[index + 1]):
                return words[index + 1 :]
        return None

    def _check_job(self, recipe: str, overrides: list[str], folder: Path) -> None:
        places = [place for place in (folder, ROOT, self.nemo_checkout) if (place / recipe).is_file()]
        if places or not re.search(r"\.yaml|\$", recipe) or recipe.startswith("configs/"):
            self._check_any([[recipe, *overrides]], places[0] if places else folder)
        elif recipe.startswith(NEMO_PATHS) and self.nemo_checkout.exists():
            raise UsageError(f"NeMo RL has no {recipe}")
        else:  # The reader's own, which the page does not show.
            with tempfile.TemporaryDirectory() as scratch:
                sections = [override.lstrip("+~").partition(".")[0] for override in overrides]
                bases = self._write_smallest_recipes(Path(scratch), sections)
                self._check_any([[base, *overrides] for base in bases], folder)

    @staticmethod
    def _write_smallest_recipes(folder: Path, sections) -> list[Path]:
        """Of the algorithm that is among `sections`, or else of all."""
        recipes = {next(iter(recipe)): recipe for recipe in smallest_recipes()}
        names = [name for name in recipes if name in sections] or list(recipes)
        for name in names:
            (folder / f"{name}.yaml").write_text(json.dumps(recipes[name]))
        return [folder / f"{name}.yaml" for name in names]

    def _check_any(self, jobs: list[list], folder: Path) -> None:
        """Fails with the first refusal, unless one of the jobs is valid."""
        refusals = []
        for job in jobs:
            command = [self.reins, "check", "--config-only", *job]
            result = subprocess.run(command, cwd=folder, env=self.environment, capture_output=True, text=True)
            if result.returncode == 0:
                return
            refusals.append(result.stderr)
        raise UsageError(refusals[0])
