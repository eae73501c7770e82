"""Other ways to write an answer, some equal to it and some not, and ways to present it in a reply."""

import random
import re

FRACTION = r"\\d?frac\{([^{}]+)\}\{([^{}]+)\}"


def in_number(change):
    return lambda answer: re.sub(r"\d+(?!.*\d)", lambda match: change(int(match[0])), answer, count=1)


def reverse_items(answer):
    opening, items, closing = re.fullmatch(r"([(\[]?)(.*?)([)\]]?)", answer, re.DOTALL).groups()
    return opening + ", ".join(item.strip() for item in reversed(items.split(","))) + closing


REWRITES = [
    lambda a: a.replace(" ", ""),
    lambda a: a.replace("\\left", "").replace("\\right", "").replace("\\frac", "\\dfrac"),
    lambda a: re.sub(FRACTION, r"(\1)/(\2)", a),
    lambda a: re.sub(FRACTION, r"\\frac{3 \\cdot (\1)}{3 \\cdot (\2)}", a),
    lambda a: re.sub(FRACTION, r"\\frac{\2}{\1}", a),
    lambda a: re.sub(r"\\d?frac\{(\d+)\}\{(\d+)\}", lambda m: f"{int(m[1]) / int(m[2]):.7f}", a),
    lambda a: re.sub(r"\\d?frac\{(\d+)\}\{(\d+)\}", lambda m: f"{int(m[1]) / int(m[2]):.3f}", a),
    lambda a: re.sub(r"(\d+) ?\\sqrt\{(\d+)\}", lambda m: f"\\sqrt{{{int(m[1]) ** 2 * int(m[2])}}}", a),
    lambda a: re.sub(r"\\sqrt\{(\d+)\}", r"\\sqrt{\1 + 1}", a),
    lambda a: re.sub(r"\\sqrt\{(\d+)\}", r"{\1}^{1/2}", a),
    lambda a: " + ".join(term.strip() for term in reversed(a.split("+"))),
    lambda a: a.replace("+", "-", 1),
    lambda a: a.replace("[", "(").replace("]", ")"),
    lambda a: a.replace("(", "[", 1),
    lambda a: a.strip("()"),
    lambda a: a.replace("pmatrix", "bmatrix"),
    lambda a: a.split("=")[-1],
    lambda a: " = ".join(reversed(a.split("="))),
    lambda a: re.sub(r"\\text\{([^{}]*)\}", r"\1", a),
    lambda a: a.replace("^\\circ", ""),
    lambda a: f"-{a}",
    lambda a: f"{a} \\text{{ units}}",
    lambda a: f"{a}, 91",
    reverse_items,
    in_number(lambda n: str(n + 1)),
]
# Each keeps the value, but Math-Verify cannot always tell: see the differences in docs/reference/math.md.
HARDER_REWRITES = [lambda a: f"x = {a}", lambda a: f"\\{{{a}\\}}", in_number(lambda n: f"{n}.0")]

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


def rewritten(truths, rewrites, each, seed):
    """Up to `each` pairs of a reply and its truth, for every truth. No reply repeats its truth's spelling."""
    draw = random.Random(seed)
    for truth in truths:
        forms = sorted({rewrite(truth) for rewrite in rewrites} - {truth})
        for form in draw.sample(forms, min(each, len(forms))):
            yield draw.choice(FRAMES[:7]).replace("@", form), truth
