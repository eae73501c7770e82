"""The learning runs' command line."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from bench import learning
from bench.learning import answer_format, comparison, curves, plot, recipes
from bench.learning.training import Trainer
from bench.suite.arguments import absolute, add_reins_option, existing_file, positive
from bench.suite.process import CaseError


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m bench.learning", description=learning.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    listing = commands.add_parser("list", help="show the suite's recipes and thresholds")
    running = commands.add_parser("run", help="train and check recipes; the exit status is 1 if one failed")
    comparing = commands.add_parser(
        "compare", help="train in Reins and in TRL; the exit status is 1 if Reins is behind"
    )
    plotting = commands.add_parser("plot", help="draw curves")
    gain = commands.add_parser("gain", help="split a gain in accuracy by its cause")

    for command in (listing, running):
        command.add_argument("names", nargs="*", help="recipes; by default all")
        command.add_argument("--suite", type=existing_file, default=recipes.SUITE, help="a file like checks.toml")
    for command in (running, comparing):
        command.add_argument("--out", type=absolute, default=time.strftime("results/learning/%Y%m%d_%H%M%S"))
        command.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every recipe")
    for command in (running, comparing, gain):
        add_reins_option(command)
    running.add_argument("--submit", action="store_true", help="queue them on the cluster of REINS_CREDENTIALS")
    comparing.add_argument("--recipe", type=existing_file, default=recipes.SUITE.with_name("grpo-gsm8k-trl.yaml"))
    comparing.add_argument("--seeds", type=positive, default=3, help="how many")
    plotting.add_argument("file", type=Path, help="an SVG or PNG file to write")
    plotting.add_argument("rows", nargs="+", metavar="[TITLE=]FOLDER", help="a row of charts for the runs in each")
    gain.add_argument("files", nargs=2, type=existing_file, metavar="SAMPLES", help="a val_data_step<s>.jsonl")

    listing.set_defaults(command=list_recipes)
    running.set_defaults(command=run_recipes)
    comparing.set_defaults(command=compare)
    plotting.set_defaults(command=draw)
    gain.set_defaults(command=split_gain)
    return parser


def list_recipes(arguments: argparse.Namespace) -> int:
    for recipe in recipes.select(arguments.suite, arguments.names):
        print(f"{recipe.name:<26}GPUs: {recipe.gpus:<4}{recipe.record}", *recipe.checks, sep="\n    ")
    return 0


def run_recipes(arguments: argparse.Namespace) -> int:
    trainer = Trainer(arguments.reins, arguments.set, arguments.submit)
    chosen = recipes.select(arguments.suite, arguments.names)
    verdicts = {recipe.name: recipes.verdict(recipe, trainer, arguments.out / recipe.name) for recipe in chosen}
    print("", *(f"{name:<26}{verdict}" for name, verdict in verdicts.items()), sep="\n")
    passed = [verdict.startswith(recipes.PASSED) for verdict in verdicts.values()]
    # A recipe that was asked for by name and could not run has not passed.
    complete = all(passed) if arguments.names else any(passed)
    return int(not complete or any(verdict.startswith(recipes.FAILED) for verdict in verdicts.values()))


def compare(arguments: argparse.Namespace) -> int:
    seeds = range(1, arguments.seeds + 1)
    comparison.run(arguments.recipe, Trainer(arguments.reins, arguments.set), arguments.out, seeds)
    table, holds = comparison.report(curves.below(arguments.out))
    print("\n" + table)
    return int(not holds)


def draw(arguments: argparse.Namespace) -> int:
    rows = (row.rpartition("=") for row in arguments.rows)
    plot.draw(arguments.file, [(title or folder, curves.below(Path(folder))) for title, _, folder in rows])
    return 0


def split_gain(arguments: argparse.Namespace) -> int:
    print(answer_format.report(*(answer_format.read(arguments.reins, file) for file in arguments.files)))
    return 0


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    try:
        return int(arguments.command(arguments))
    except (ValueError, OSError, CaseError, subprocess.CalledProcessError) as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    sys.exit(main())
