"""Turns results into the Markdown tables of docs/performance.md."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from bench.suite.cases import CASES, PEER_SUFFIX, Case, Target
from bench.suite.results import Result, peer_of, phases, with_ratios
from bench.suite.session import Figures

Results = Mapping[str, Result]

STEP_TABLES = {
    "GRPO steps": ("grpo", "slow"),
    "Other shapes": ("shapes",),
    "Other algorithms": ("algorithms",),
    "What fits": ("fits",),
    "On CPUs": ("cpu",),
}
FIRST_STEP, APART = "†", "‡"
FOOTNOTES = {FIRST_STEP: "A first step, with warm-up.", APART: "From another run on the same kind of hardware."}


def markdown(results: Results) -> str:
    measured = [
        (case, with_ratios(results[case.name], results))
        for case in CASES
        if case.name in results and results[case.name].status == "measured" and not case.name.endswith(PEER_SUFFIX)
    ]
    steps = [(case, figures) for case, figures in measured if "step_seconds" in figures]
    parts = {"Hardware": _hardware(results)}
    for title, groups in STEP_TABLES.items():
        parts[title] = _table(_step_row(case, figures, results) for case, figures in steps if case.group in groups)
    parts["Phases, each with its floor"] = _table(_phase_row(*step) for step in steps if step[0].group == "grpo")
    others = {"launch": _launch, "checkpoint": _checkpoint, "memory": _memory, "tokenizer": _tokenizer}
    for case, figures in measured:
        if case.name in others:
            parts[case.about] = f"{_table(others[case.name](figures))}\n\nTarget: {_verdicts(case, figures)}."
    parts["Not measured"] = _table(
        {"Case": f"`{result.case}`", "Status": result.status, "Why": _first_and_last_line(result.reason)}
        for result in results.values()
        if result.status != "measured"
    )
    return "\n\n".join(f"## {title}\n\n{text}" for title, text in parts.items() if text)


def number(value: float) -> str:
    """Three digits, or all of a whole number's."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.1f}" if value >= 9.995 else f"{value:.2f}"


def _first_and_last_line(text: str) -> str:
    lines = text.strip().splitlines()
    return " ".join(lines[:1] + lines[1:][-1:])


def _seconds(value: float) -> str:
    return f"{number(value)} s"


def _gib(count: float) -> str:
    return f"{count / 2**30:.2f} GiB"


def _step(figures: Figures) -> str:
    return _seconds(figures["step_seconds"]) + (FIRST_STEP if len(figures["each_step_seconds"]) == 1 else "")


def _step_row(case: Case, figures: Figures, results: Results) -> dict[str, str]:
    result = results[case.name]
    peer = peer_of(result, results)
    floor, estimate = "floor" in figures, figures.get("estimate")
    return {
        "Case": f"`{case.name}`",
        "A step": case.about,
        "Time": _step(figures),
        "Tokens a second": number(figures["tokens_per_second"]) if case.name == "sft" else "",
        "Floor": _seconds(figures["floor_seconds"]) if floor else "",
        "Times the floor": number(figures["over_floor"]) if floor else "",
        "TRL": _step(peer.figures) + (APART if peer.run != result.run else "") if peer else "",
        "Times as fast": number(figures["speedup"]) if peer else "",
        "Peak memory": f"{figures['peak_memory_bytes'] / 2**30:.1f} GiB",
        "Estimate": f"{_seconds(estimate['step_seconds'])}, {_gib(estimate['peak_memory_bytes'])}" if estimate else "",
        "Target": _verdicts(case, figures),
    }


def _phase_row(case: Case, figures: Figures) -> dict[str, str]:
    floors = {phase: f" ({number(seconds)})" for phase, seconds in figures["floor"].items()}
    cells = {phase.title(): _seconds(seconds) + floors.get(phase, "") for phase, seconds in phases(figures).items()}
    return {"Case": f"`{case.name}`"} | cells


def _launch(figures: Figures) -> Iterator[dict[str, str]]:
    each = ", ".join(map(_seconds, figures["each_launch_seconds"]))
    yield {"Median": _seconds(figures["first_token_seconds"]), "Each launch": each}


def _checkpoint(figures: Figures) -> Iterator[dict[str, str]]:
    written = "write_seconds" in figures
    yield {
        "First save": _seconds(figures["first_pause_seconds"]),
        "Second save": _seconds(figures["later_pause_seconds"]),
        "Size": f"{figures['checkpoint_bytes'] / 1e9:.1f} GB" if written else "",
        "On disk after": _seconds(figures["write_seconds"]) if written else "Not before the second save",
    }


def _memory(figures: Figures) -> Iterator[dict[str, str]]:
    for kind, title in {"host": "Host, all processes", "device": "Device"}.items():
        readings = zip(figures["at_steps"], figures["bytes"][kind], strict=True)
        yield {
            "Memory": title,
            **{f"Step {step}": _gib(count) for step, count in readings},
            f"Growth after step {figures['settled_step']}": f"{figures['growth_percent'][kind]:.1f}%",
        }


def _tokenizer(figures: Figures) -> Iterator[dict[str, str]]:
    title = f"CPU seconds, for {figures['text_bytes'] / 1e6:.1f} MB of text"
    for task, (ours, theirs) in figures["cpu_seconds"].items():
        yield {title: task, "Reins": f"{ours:.3f}", "`tokenizers`": f"{theirs:.3f}"}


def _verdicts(case: Case, figures: Figures) -> str:
    def verdict(target: Target) -> str:
        value = figures.get(target.figure)
        word = "not known" if value is None else "met" if target.met_by(value) else "**missed**"
        return f"{target.bound:,g}{target.unit}, {word}"

    return "; ".join(map(verdict, case.targets))


def _hardware(results: Results) -> str:
    groups: dict[str, list[str]] = {}
    for result in results.values():
        if result.status == "measured":
            versions = (f"{name} {version}" for name, version in result.figures.get("versions", {}).items())
            size = ["**at a toy size, so no figure means anything**"] if result.tiny else []
            groups.setdefault(", ".join([result.hardware, *versions, *size]), []).append(f"`{result.case}`")
    return "\n".join(f"- {where}: {', '.join(names)}" for where, names in groups.items())


def _table(source: Iterable[dict[str, str]]) -> str:
    """Columns that are empty in every row are left out."""
    rows = list(source)
    if not rows:
        return ""
    columns = [column for column in rows[0] if any(row[column] for row in rows)]

    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"

    body = [line([row[column] for column in columns]) for row in rows]
    timings = "".join(row.get("Time", "") + row.get("TRL", "") for row in rows)
    notes = [f"\n{mark} {note}" for mark, note in FOOTNOTES.items() if mark in timings]
    return "\n".join([line(columns), "|---" * len(columns) + "|", *body, *notes])
