"""Names the hardware that a figure is measured on."""

import os
import re
import shutil
import subprocess
from pathlib import Path


def cpus() -> str:
    names = re.findall(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{len(os.sched_getaffinity(0))} cores of {names[0] if names else os.uname().machine}"


def gpus() -> list[str]:
    if not shutil.which("nvidia-smi"):
        return []
    return subprocess.check_output(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], text=True).splitlines()
