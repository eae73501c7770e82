"""Measures the figures of docs/performance.md, each beside its floor and its peer.

    python -m bench.suite list                          The cases, their groups and how long each takes
    python -m bench.suite run grpo sft                  Cases or groups; results go to results/bench.jsonl
    python -m bench.suite run all --tiny                Every case at a toy size on CPUs, to try the suite itself
    python -m bench.suite report results/bench.jsonl    Markdown tables, and with --chart an SVG file

Run it from the repository's root, with the packages of scripts/requirements-test.txt.
"""
