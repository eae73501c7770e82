"""Reads the figures of bench/tokenizer.py, for the quickstart's tokenizer on this repository's manual and C++."""

import re

from bench.suite.process import CaseError
from bench.suite.session import Figures, Session, Skipped
from bench.suite.step_times import quickstart_recipe
from bench.suite.workloads import ROOT

ROW = re.compile(r"^\| [^|]+ \| ([^|]+) \| ([\d.]+) \| ([\d.]+) \|$", re.MULTILINE)
TEXTS = ("docs/**/*.md", "algorithms/**/*.cpp", "controller/**/*.cpp", "engine/**/*.cpp", "spec/**/*.cpp")
TINY_CHARACTERS = 100_000
PRINTED_SECONDS = 0.001  # The smallest time that the table can show.


def tokenizer(session: Session) -> Figures:
    program = session.options.reins.parents[1] / "bench" / "tokenizer_bench"
    if not program.exists():
        raise Skipped(f"there is no {program}: run `ninja -C build tokenizer_bench`")
    with session.reins("fetch", session.write_json("recipe.yaml", quickstart_recipe(session, 1))) as process:
        (model,) = re.findall(r"^Model: (.+)$", process.finish(), re.MULTILINE)
    text = "".join(file.read_text("utf-8") for pattern in TEXTS for file in sorted(ROOT.glob(pattern)))
    file = session.folder / "text.txt"
    file.write_text(text[:TINY_CHARACTERS] if session.options.tiny else text, "utf-8")
    with session.python(ROOT / "bench" / "tokenizer.py", file, model, "--program", program) as process:
        try:
            process.finish()
        except CaseError:
            if process.errors() or process.running():  # Being the slower is a silent failure, and still a figure.
                raise
    rows = {task: (float(ours), float(theirs)) for task, ours, theirs in ROW.findall(process.output())}
    speedups = (max(theirs, PRINTED_SECONDS) / max(ours, PRINTED_SECONDS) for ours, theirs in rows.values())
    return {"cpu_seconds": rows, "least_speedup": min(speedups), "text_bytes": file.stat().st_size}
