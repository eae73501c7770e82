"""How much of a gain in accuracy comes only from answers that became easier to find."""

import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Why an answer earned nothing: the first of these that applies.
MISREAD = "answers that ended in the right number, but were misread"
BURIED = "answers that had the right number earlier in their text"
CUT_OFF = "answers that ran past the length limit"
WRONG = "answers that never reached the right number"
FAULTS = (MISREAD, BURIED, CUT_OFF, WRONG)


@dataclass(frozen=True)
class Answer:
    rewarded: bool
    fault: str  # If it was not.


def read(reins: Path, file: Path) -> dict[str, Answer]:
    """A file of logged samples, by their row's place."""
    samples = [json.loads(line) for line in file.read_text().splitlines()]
    lenient = subprocess.check_output([reins, "grade", file, "env.math.math_verify_impl=last_number"], text=True)
    answers = {
        sample["data_location"]: Answer(sample["rewards"] > 0, MISREAD if float(grade) > 0 else _fault(sample))
        for sample, grade in zip(samples, lenient.split(), strict=True)
    }
    if len(answers) != len(samples):
        raise ValueError(f"{file} has several answers to a question; one each would work")
    return answers


def _fault(sample: dict[str, Any]) -> str:
    def numbers(text: str) -> set[float]:
        return {float(found) for found in re.findall(r"\d+(?:\.\d+)?", text.replace(",", ""))}

    if numbers(sample["ground_truth"]) & numbers(sample["response"]):
        return BURIED
    return CUT_OFF if sample["stop_reason"] == "length" else WRONG


def report(before: dict[str, Answer], after: dict[str, Answer]) -> str:
    if before.keys() != after.keys():
        raise ValueError("the two files answer different questions; raise logger.max_sample_log_mib to log them all")
    pairs = [(before[row], after[row]) for row in before]
    changed = [(old, new) for old, new in pairs if old.rewarded != new.rewarded]
    # A question's change is put down to what was wrong with the one answer, of its two, that earned nothing.
    causes = dict.fromkeys(FAULTS, 0)
    for old, new in changed:
        causes[old.fault if new.rewarded else new.fault] += 1 if new.rewarded else -1
    count, gain = len(pairs), sum(causes.values())
    error = (len(changed) - gain**2 / count) ** 0.5 / count
    was, became = (sum(pair[side].rewarded for pair in pairs) / count for side in (0, 1))
    lines = [f"{count} questions: {was:.1%} to {became:.1%}, {100 * gain / count:+.1f} points"]
    lines[0] += f" (standard error {100 * error:.1f})"
    return "\n".join(lines + [f"  {100 * net / count:+.1f} from {cause}" for cause, net in causes.items()])
