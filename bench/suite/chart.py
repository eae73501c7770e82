"""Draws where a step's time goes, above the same phases at the floor."""

from collections.abc import Iterator, Mapping
from html import escape

from bench.suite.report import number
from bench.suite.results import Result, phases

CHARTED = ("short", "long", "context", "ppo-gsm8k")
# From Okabe and Ito's palette, which most colour-blind readers can tell apart.
COLOURS = {"generation": "#56b4e9", "scoring": "#e69f00", "training": "#009e73", "rest": "#bbbbbb"}
WIDTH, MARGIN, BARS_LEFT, BARS_WIDTH = 800, 16, 160, 560
BAR_HEIGHT, BAR_PITCH, CASE_PITCH, HEADER = 22, 25, 68, 76
LABELLED_WIDTH = 34  # A narrower segment has no room for its figure.


def svg(results: Mapping[str, Result]) -> str:
    charted = [results[name] for name in CHARTED if name in results and results[name].status == "measured"]
    if not charted:
        raise ValueError(f"a chart needs a result for one of {', '.join(CHARTED)}")
    height = HEADER + CASE_PITCH * len(charted)
    hardware = ", ".join(dict.fromkeys(result.hardware for result in charted))
    title = f"Seconds a step, on {hardware}"
    shapes = [f"<title>{escape(title)}</title>", _box(0, 0, WIDTH, height, "white"), _text(MARGIN, 8, title, bold=True)]
    for index, (phase, colour) in enumerate(COLOURS.items()):
        left = BARS_LEFT + 120 * index
        shapes += [_box(left, 43, 12, 12, colour), _text(left + 18, 38, phase.title())]
    for index, result in enumerate(charted):
        top = HEADER + CASE_PITCH * index
        bars = {"Reins": phases(result.figures), "Floor": result.figures["floor"]}
        scale = BARS_WIDTH / max(sum(bar.values()) for bar in bars.values())
        shapes.append(_text(MARGIN, top, result.case, bold=True))
        for row, (name, bar) in enumerate(bars.items()):
            shapes += _bar(name, bar, top + BAR_PITCH * row, scale)
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, *shapes, "</svg>\n"])


def _bar(name: str, seconds: Mapping[str, float], top: float, scale: float) -> Iterator[str]:
    yield _text(BARS_LEFT - 8, top, name, anchor="end")
    left = float(BARS_LEFT)
    for phase, value in seconds.items():
        width = value * scale
        yield _box(left, top, width, BAR_HEIGHT, COLOURS[phase])
        if width >= LABELLED_WIDTH:
            yield _text(left + width / 2, top, number(value), anchor="middle")
        left += width
    yield _text(left + 8, top, f"{number(sum(seconds.values()))} s", bold=True)


def _box(left: float, top: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{left:.1f}" y="{top:g}" width="{width:.1f}" height="{height:g}" fill="{colour}"/>'


def _text(left: float, top: float, words: str, anchor: str = "start", bold: bool = False) -> str:
    style = f'text-anchor="{anchor}"' + (' font-weight="bold"' if bold else "")
    return f'<text x="{left:.1f}" y="{top + 16:g}" {style}>{escape(words)}</text>'
