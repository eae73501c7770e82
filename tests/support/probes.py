"""Drives the test programs that answer each line of JSON with another."""

import json
import subprocess


def ask(build_dir, program, requests, *arguments):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    done = subprocess.run(
        [build_dir / "tests" / "bin" / program, *arguments], input=lines.encode(), capture_output=True, timeout=300
    )
    assert done.returncode == 0, done.stderr.decode()
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(answers) == len(requests)
    return answers
