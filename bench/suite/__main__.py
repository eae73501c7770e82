"""The suite's command line."""

import argparse
import contextlib
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import suite
from bench.suite import cases, chart, report, results, runner
from bench.suite.arguments import absolute, add_reins_option, existing_file, positive
from bench.suite.session import Options

SELECTION = "cases, groups or `all`"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m bench.suite", description=suite.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)

    listing = commands.add_parser("list", help="show cases and their expected durations")
    listing.add_argument("names", nargs="*", default=["all"], help=SELECTION)
    listing.set_defaults(command=list_cases)

    running = commands.add_parser("run", help="measure; the exit status is 1 if a case failed")
    running.add_argument("names", nargs="+", help=SELECTION)
    add_reins_option(running)
    running.add_argument("--results", type=Path, default=Path("results/bench.jsonl"), help="appended to")
    running.add_argument("--work", type=absolute, help="keeps the weights for later runs; a checkpoint needs 40 GB")
    running.add_argument(
        "--peer",
        type=existing_file,
        help="a Python script that runs TRL's GRPO when given `short --steps 2`, and prints `trl step 1: 2.5 s`",
    )
    running.add_argument("--steps", type=positive, help="for each timed step, in place of the case's own number")
    running.add_argument("--limit", type=positive, help="seconds for a case, in place of a multiple of its usual time")
    running.add_argument("--budget", type=positive, help="seconds for all; a case that would not fit is skipped")
    running.add_argument("--tiny", action="store_true", help="toy models and sizes, on CPUs")
    running.set_defaults(command=run_cases)

    reporting = commands.add_parser("report", help="print Markdown tables of each case's last result")
    reporting.add_argument("files", type=existing_file, nargs="+")
    reporting.add_argument("--chart", type=Path, help="an SVG file to write")
    reporting.set_defaults(command=write_report)
    return parser


def list_cases(arguments: argparse.Namespace) -> int:
    print(runner.schedule(runner.with_weights(cases.select(arguments.names))))
    return 0


def run_cases(arguments: argparse.Namespace) -> int:
    chosen = runner.with_weights(cases.select(arguments.names))
    print(runner.schedule(chosen), end="\n\n", flush=True)
    arguments.results.parent.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped"))  # So that the running case cleans up.
    with contextlib.ExitStack() as stack:
        work = arguments.work or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="reins-bench-")))
        work.mkdir(parents=True, exist_ok=True)
        options = Options(arguments.reins, work, arguments.tiny, arguments.steps, arguments.peer)
        done = runner.run(chosen, options, arguments.results, arguments.budget, arguments.limit)
    print("\n" + report.markdown({result.case: result for result in done}))
    return int(any(result.status == "failed" for result in done))


def write_report(arguments: argparse.Namespace) -> int:
    latest = results.read(arguments.files)
    print(report.markdown(latest))
    if arguments.chart:
        arguments.chart.write_text(chart.svg(latest))
    return 0


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    try:
        return int(arguments.command(arguments))
    except (ValueError, OSError, subprocess.CalledProcessError) as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    sys.exit(main())
