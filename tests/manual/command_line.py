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
    return subprocess.run([reins, *command, "--help"], capture_output=True, text=True, check=True).stdout


def is_command(reins: str, word: str) -> bool:
    return bool(re.fullmatch(r"[a-z][a-z-]*", word)) and f"Usage: reins {word} " in try_help(reins, word)


def try_help(reins: str, command: str) -> str:
    try:
        return help_of(reins, command)
    except subprocess.CalledProcessError:
        return ""


def parser_of(reins: str, command: str) -> Parser:
    if not is_command(reins, command):
        raise UsageError(f"reins has no command {command}")
    parser = Parser(f"reins {command}", add_help=False, allow_abbrev=False)
    for names, traits in re.findall(
        r"^  (-[\w,-]+|[A-Z_]+)((?: VALUE| REQUIRED| \.\.\.)*)", help_of(reins, command), re.M
    ):
        if names.startswith("-"):
            action = "store" if "VALUE" in traits else "store_true"
            parser.add_argument(*names.split(","), action=action, required="REQUIRED" in traits)
        elif f" {names}" in (usage := re.search(r"Usage: .*", help_of(reins, command))[0].replace("[", "")):
            parser.add_argument(names, nargs="*" if f"{names}..." in usage else None if "REQUIRED" in traits else "?")
    return parser


def parse(reins: str, words: list[str]) -> dict:
    """The values of the words after `reins`, by the names in the help. Nothing for one that only asks for help."""
    if words in ([], ["--help"], ["--version"], ["help"]):
        return {}
    parser = parser_of(reins, words[1] if words[0] == "help" else words[0])
    return {} if words[0] == "help" or "--help" in words else vars(parser.parse_intermixed_args(words[1:]))


def check_synopsis(reins: str, words: list[str]) -> None:
    """Only that the command and its options exist, for a line that has placeholders or leaves words out."""
    command = words[:1] if words and re.fullmatch(r"[a-z][a-z-]*", words[0]) else []
    if command == ["help"] or not (command or words[0].startswith("-")):
        return
    if command:
        parser_of(reins, *command)
    for option in re.findall(r"(?<![^ \[|])--[a-z][a-z-]*", " ".join(words)):
        if not re.search(rf"{option}\s", help_of(reins, *command)):
            raise UsageError(f"{' '.join(['reins', *command])} has no option {option}")
