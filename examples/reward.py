"""A reward as a program: 1 if the reply ends with the answer, less a little for each word."""

import json
import sys

print(input(), flush=True)  # Agrees to the protocol that the first line offers.
for turn in map(json.loads, sys.stdin):
    words = [word.strip(".,$") for word in turn["response"].split()]
    parts = {"correct": float(words[-1:] == [turn["ground_truth"]]), "brevity": -0.01 * len(words)}
    print(json.dumps({"id": turn["id"], "parts": parts}), flush=True)
