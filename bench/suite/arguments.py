"""What the benchmarks' command lines share."""

import argparse
from pathlib import Path

from bench.suite.workloads import ROOT


def absolute(text: str) -> Path:
    return Path(text).absolute()


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return absolute(text)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def add_reins_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--reins", type=existing_file, default=str(ROOT / "build/bin/reins"), help="the program")
