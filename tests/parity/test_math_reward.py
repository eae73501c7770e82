"""The math environment against the Math-Verify library, called as NeMo RL calls it."""

import gzip
import itertools
import json

from math_verify import ExprExtractionConfig, LatexExtractionConfig, parse, verify

from tests.probes import ask

FRAMES = [
    "First 3 + 4 = 7. So we get \\boxed{@}.",
    "Thus $\\boxed{@}$, which took 3 steps.",
    "\\[\n\\boxed{@}\n\\]",
    "We had \\(\\boxed{91}\\), but that was hasty. In truth \\(\\boxed{@}\\).",
    "The final answer is $@$. It took 3 steps.",
    "Final Answer: The final answer is $@$. I hope it is correct.\n\nProblem 2: \\boxed{91}",
    "So it is $@$.",
    "\\boxed{91} or \\boxed{@}",
    "Either $91$ or $@$",
]
# No \% here: Math-Verify cannot parse it with the ANTLR runtime that OmegaConf pins.
LATEX = [
    *[
        "18",
        "-18",
        "18.0",
        "18.5",
        "1,800",
        "1{,}800",
        "1,\\!800",
        "\\$18",
        "18 \\text{ eggs}",
        "0.18",
        "018",
        "18^\\circ",
    ],
    *["\\frac{36}{2}", "\\dfrac13", "-\\frac{1}{3}", "1/3", "0.333333", "0.33", "18\\frac{1}{2}", "\\sqrt{324}"],
    *[
        "18\\text{ cm}^2",
        "\\textbf{18}",
        "1.8\\times10^{3}",
        "2 \\cdot 9 = 18",
        "3!\\cdot 3",
        "x = 18",
        "18x",
        "18\\pi",
        "18, 19",
    ],
]
PLAIN_FRAMES = [
    "She has 3 hens and makes @",
    "The answer is @. That took 3 steps.",
    "Answer: @\nCheck: 91 is too many",
    "The final answer to this question is @, not 91.",
    "The answer is 90 + 1 = @ in all",
    "<think>91</think> <answer> @ </answer>",
    "It costs $5 each, so @.\n",
    "#### @",
]
PLAIN = [
    "18",
    "-18",
    "18.50",
    "1,800",
    "1 800",
    "$18",
    "€1,800.00",
    "18%",
    "18 percent",
    "1/3",
    "9 * 2",
    "18,5",
    "18kg",
]
TRUTHS = ["18", "-18", "18.5", "1800", "\\frac{1}{3}", "0.18", "91"]


def library_accepts(reply, truth):
    gold = parse(f"\\boxed{{{truth}}}", [LatexExtractionConfig()])
    return verify(gold, parse(reply, [ExprExtractionConfig(), LatexExtractionConfig()]))


def disagreements(build_dir, pairs):
    """Among the pairs whose truth Reins reads as a number, and how many those are."""
    graded = [(pair, ours) for pair, ours in zip(pairs, ask(build_dir, "math_probe", pairs), strict=True) if ours[2]]
    wrong = [(reply[-120:], truth, ours) for (reply, truth), ours in graded if ours[0] != library_accepts(reply, truth)]
    return wrong, len(graded)


def test_spellings_and_cues(build_dir):
    cases = [*itertools.product(FRAMES, LATEX), *itertools.product(PLAIN_FRAMES, PLAIN)]
    pairs = [(frame.replace("@", answer), truth) for frame, answer in cases for truth in TRUTHS]
    assert disagreements(build_dir, pairs) == ([], len(pairs))


def test_gsm8k_model_solutions(build_dir, public_data):
    with gzip.open(public_data / "gsm8k" / "model_solutions.jsonl.gz", "rt") as file:
        rows = [json.loads(line) for line in file]
    pairs = [
        (attempt["solution"], row["ground_truth"].rsplit("A: ", 1)[1])
        for row in rows
        for attempt in row.values()
        if isinstance(attempt, dict)
    ]
    assert disagreements(build_dir, pairs) == ([], 2640)


def test_math500_and_aime(build_dir, public_data):
    folder = public_data / "math"
    rows = [row for path in sorted(folder.glob("math500_*.json")) for row in json.loads(path.read_text())]
    rows += [json.loads(line) for line in (folder / "aime24.jsonl").read_text().splitlines()]
    pairs = [(row.get("prediction", row.get("solution")) or "", row["answer"]) for row in rows]
    wrong, count = disagreements(build_dir, pairs)
    # The library misses one right answer, \textbf{(073)}.
    assert [(truth, ours[0]) for _, truth, ours in wrong] == [("073", 1)]
    assert count > 1100
