"""Takes a command line of `reins` apart without running it, by what the program's own help says."""

import argparse
import re
import subprocess
from functools import cache


class UsageError(Exception):
    pass


class Parser(argparse.ArgumentParser):
    def error(self, message):
        raise UsageError(f"{self.prog}: {message}")


@cache
def help_of(reins: str, *command: str) -> str:
    return subprocess.run([reins, "help", *command], capture_output=True, text=True).stdout


def is_command(reins: str, word: str) -> bool:
    return bool(re.fullmatch(r"[a-z][a-z-]*", word) and re.search(rf"Usage: reins {word}\s", help_of(reins, word)))


def parser_of(reins: str, command: str) -> Parser:
    if not is_command(reins, command):
        raise UsageError(f"reins has no command {command}")
    parser = Parser(f"reins {command}", add_help=False, allow_abbrev=False)
    usage = re.search(rf"Usage: reins {command}(.*)", help_of(reins, command))[1]
    for names, value in re.findall(r"^  ((?:-\w, )?--[\w-]+)( \S+)?", help_of(reins, command), re.MULTILINE):
        parser.add_argument(*names.split(", "), action="store" if value else "store_true", required=names in usage)
    for optional, name, many in re.findall(r"(\[?)([A-Z_]+)(\.\.\.)?", re.sub(r"--\S+ \S+|\[OPTION...\]", "", usage)):
        parser.add_argument(name, nargs=("*" if many else "?") if optional else ("+" if many else None))
    return parser


def parse(reins: str, words: list[str]) -> dict:
    """The values of the words after `reins`, by the names in the help. Nothing for a line that only asks for help."""
    if not words or words[0] in ("help", "--version") or "--help" in words:
        check_synopsis(reins, words)
        return {}
    return vars(parser_of(reins, words[0]).parse_intermixed_args(words[1:]))


def check_synopsis(reins: str, words: list[str]) -> None:
    """Only that the command and its options exist, for a line that has placeholders or leaves words out."""
    words = words[1:] if words[:1] == ["help"] else words
    if not words or not re.fullmatch(r"[a-z-]+", words[0]):
        return
    command = [] if words[0].startswith("-") else words[:1]
    if command and not is_command(reins, *command):
        raise UsageError(f"reins has no command {words[0]}")
    for option in re.findall(r"(?<![^ \[|])--[a-z][a-z-]*", " ".join(words)):
        if option != "--help" and not re.search(rf"{option}\s", help_of(reins, *command)):
            raise UsageError(f"{' '.join(['reins', *command])} has no option {option}")
