"""The fixtures of the manual's tests, and their summary."""

from collections import Counter

import pytest

from tests.manual.reader import Reader
from tests.manual.stand_ins import StandInHub
from tests.manual.terminal import Terminal
from tests.support.paths import PUBLIC_DATA


@pytest.fixture(scope="session")
def stand_in_hub(tmp_path_factory):
    with StandInHub(tmp_path_factory.mktemp("stand-ins"), PUBLIC_DATA / "templates").serving() as hub:
        yield hub


@pytest.fixture
def follow(build_dir, stand_in_hub, tmp_path_factory):
    """follow(page) raises a PageError, or returns how many blocks were run, and how many not, by reason."""

    def follow(page) -> Counter:
        reins = build_dir / "bin/reins"
        terminal = Terminal(reins, stand_in_hub.endpoint, tmp_path_factory.mktemp("page"))
        try:
            reader = Reader(page, reins, terminal, PUBLIC_DATA / "nemo-configs")
            reader.follow()
            return reader.tally
        finally:
            terminal.close()

    return follow


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("passed", [])
    tallies = [value for report in reports for name, value in report.user_properties if name == "blocks"]
    if tallies:
        terminalreporter.section(f"blocks of the {len(tallies)} pages that passed")
        for treatment, count in sum(map(Counter, tallies), Counter()).most_common():
            terminalreporter.line(f"{count:4}  {treatment}")
