"""A tool as a function: <lookup>KEY</lookup> reads the row's `table`, and any other reply is the answer."""

import re
from typing import Any


def step(turn: dict[str, Any]) -> dict[str, Any]:
    if call := re.search(r"<lookup>(.*?)</lookup>", turn["response"]):
        return {"messages": [{"role": "tool", "content": turn["row"]["table"].get(call[1].strip(), "not found")}]}
    return {"reward": float(turn["response"].strip(" .\n") == turn["ground_truth"])}
