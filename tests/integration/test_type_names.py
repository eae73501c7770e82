"""Two types of one name link without complaint, and the program then runs the destructor of one on the other."""

import re
from collections import defaultdict

import pytest

from tests.support.paths import ROOT

FOLDERS = {
    "reins": "base spec proto data environments algorithms controller cli",
    "reins-worker": "base spec proto data engine workers",
}
LINE = re.compile(
    r"^(?:namespace ?(?P<opened>[\w:]*) \{|(?P<closed>\}  // namespace)"
    r"|(?:struct|class|enum class) (?P<name>\w+)(?: final)?(?: : [^;{]*)? \{)",
    re.MULTILINE,
)


def types_in(source):
    """Those that other files can see, with their namespaces."""
    scopes = []
    for line in LINE.finditer(source):
        if line["closed"]:
            scopes.pop()
        elif line["opened"] is not None:
            scopes.append(line["opened"])
        elif all(scopes):
            yield "::".join([*scopes, line["name"]])


@pytest.mark.parametrize("program", FOLDERS)
def test_no_two_types_of_a_program_share_a_name(program):
    places = defaultdict(list)
    for folder in FOLDERS[program].split():
        for file in (ROOT / folder).rglob("*"):
            for name in types_in(file.read_text()) if file.suffix in (".h", ".cpp") else ():
                places[name].append(str(file.relative_to(ROOT)))
    assert places["reins::Tokenizer"] == ["data/text/tokenizer.h"]
    assert {name: files for name, files in places.items() if len(files) > 1} == {}
