"""The math environment against the Math-Verify library, called as NeMo RL calls it."""

import csv
import itertools
import random
from pathlib import Path

import pytest

from bench.math_reward import FILES, LEAST_AGREEMENT, Sample, library_accepts, read_samples, reins_accepts
from tests.parity.math_rewrites import FRAMES, HARDER_REWRITES, REWRITES, rewritten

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


def verdicts(build_dir, pairs):
    """For each pair of a reply and a truth: the pair, whether Reins accepts it, and whether the library does."""
    samples = [Sample(*pair) for pair in pairs]
    ours = reins_accepts(build_dir / "bin" / "reins", samples)
    return list(zip(samples, ours, map(library_accepts, samples), strict=True))


def disagreements(graded):
    return [(sample, ours) for sample, ours, theirs in graded if ours != theirs]


def judged_right(name):
    """The verdicts in the file of judgements, by the answer's index."""
    lines = Path(__file__).with_name("math_judgements.csv").read_text().splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    return {int(row["index"]): row["answer_is"] == "right" for row in rows if row["file"] == name}


def test_spellings_and_cues(build_dir):
    cases = [*itertools.product(FRAMES, LATEX), *itertools.product(PLAIN_FRAMES, PLAIN)]
    pairs = [(frame.replace("@", answer), truth) for frame, answer in cases for truth in TRUTHS]
    assert disagreements(verdicts(build_dir, pairs)) == []


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("most", [100, pytest.param(None, marks=pytest.mark.soak, id="all")])
def test_public_answers_differ_only_where_reins_was_judged_right(build_dir, public_data, name, most):
    samples = read_samples(public_data / name)
    judged = judged_right(name)
    assert len(judged) <= (1 - LEAST_AGREEMENT) * len(samples)
    drawn = random.Random(1).sample(range(len(samples)), min(most or len(samples), len(samples)))
    indices = sorted({*drawn, *judged})
    graded = verdicts(build_dir, [samples[index] for index in indices])
    assert {index: ours for index, (_, ours, theirs) in zip(indices, graded, strict=True) if ours != theirs} == judged


@pytest.fixture(scope="module")
def latex_truths(public_data):
    samples = read_samples(public_data / "math" / "math500_test.json")
    return sorted({truth for _, truth in samples if not truth.isdigit()})


@pytest.mark.parametrize("each", [1, pytest.param(len(REWRITES), marks=pytest.mark.soak, id="all")])
def test_rewritten_and_wrong_answers(build_dir, latex_truths, each):
    graded = verdicts(build_dir, rewritten(latex_truths, REWRITES, each, seed=1))
    assert 0.25 < sum(theirs for _, _, theirs in graded) / len(graded) < 0.75
    assert len(disagreements(graded)) <= (1 - LEAST_AGREEMENT) * len(graded), disagreements(graded)


def test_no_harder_rewrite_that_the_library_accepts_is_refused(build_dir, latex_truths):
    graded = verdicts(build_dir, rewritten(latex_truths, HARDER_REWRITES, each=1, seed=1))
    assert sum(theirs for _, _, theirs in graded) > len(graded) / 2
    assert [sample for sample, ours, theirs in graded if theirs and not ours] == []
