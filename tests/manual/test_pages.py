"""The README and the manual: their commands run, and what they point at exists. `-k NAME` picks a page."""

import pytest

from tests.manual.pages import Page, page_names, repository_files
from tests.manual.reader import PageError
from tests.manual.references import dead_links, dead_mentions, missing_paths, unreachable_files
from tests.support.paths import ROOT


def fail_on(problems: list[str]) -> None:
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)


@pytest.mark.parametrize("name", page_names())
def test_the_commands_work_in_order(name, follow, record_property):
    try:
        record_property("blocks", dict(follow(Page(ROOT, name))))
    except PageError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


@pytest.mark.parametrize("name", page_names())
def test_the_links_and_paths_lead_somewhere(name):
    page = Page(ROOT, name)
    fail_on(dead_links(page) + missing_paths(page))


def test_the_readme_leads_to_all_of_the_manual():
    fail_on([f"no link leads to {name}" for name in unreachable_files(ROOT)])


def test_what_other_files_cite_of_the_manual_exists():
    others = set(repository_files()) - {*page_names(), "tests/manual/test_faulty_pages.py"}
    fail_on([problem for name in sorted(others) for problem in dead_mentions(ROOT, name)])
