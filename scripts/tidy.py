#!/usr/bin/env python3
"""Runs clang-tidy on the project's C++ files, skipping those that passed before with the same inputs.

A pass is remembered by content (the file, the project headers it includes, its flags, the checks and the tool's
version), so checkouts and build folders in different places share one cache.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CLANG_TIDY = "clang-tidy-22"  # The first to skip system headers, which makes it three times as fast.
CONFIG = ROOT / ".clang-tidy"
PASSES = Path(os.environ.get("REINS_DEPS", Path.home() / ".cache" / "reins")) / "tidy"
PROJECT_INCLUDE = re.compile(rb'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    source: Path
    flags: tuple[str, ...]


def clang_flags(command: str) -> Iterator[str]:
    """GCC's flags, less its outputs, its warnings (the build reports those) and its precompiled header."""
    words = iter(shlex.split(command)[1:])
    for word in words:
        if word in ("-o", "-c"):
            next(words)
        elif word == "-include":
            header = next(words)
            if "cmake_pch" not in header:
                yield from (word, header)
        elif not word.startswith(("-W", "-fpch")):
            yield word


def find_units(build: Path, paths: list[Path]) -> list[Unit]:
    units = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        chosen = any(source.is_relative_to(path) for path in paths)
        if chosen and source.suffix == ".cpp" and not source.is_relative_to(build):
            units[source] = Unit(source, tuple(clang_flags(entry["command"])))
    return list(units.values())


def project_inputs(source: Path, build: Path) -> list[Path]:
    """The source and every header of ours that it reaches, generated ones too."""
    found = [source]
    for file in found:
        for name in PROJECT_INCLUDE.findall(file.read_bytes()):
            candidates = (folder / name.decode() for folder in (file.parent, ROOT, build))
            header = next((path.resolve() for path in candidates if path.is_file()), None)
            if header is not None and header not in found:
                found.append(header)
    return found


@functools.cache
def tool_version() -> str:
    output = subprocess.run([CLANG_TIDY, "--version"], check=True, capture_output=True, text=True).stdout
    return output.strip().splitlines()[0]


def cache_key(unit: Unit, build: Path) -> str:
    def portable(text: str) -> str:
        return text.replace(str(build), "BUILD").replace(str(ROOT), "ROOT")

    files = [CONFIG, Path(__file__).resolve(), *project_inputs(unit.source, build)]
    contents = {portable(str(file)): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
    described = json.dumps([tool_version(), [portable(flag) for flag in unit.flags], contents])
    return hashlib.sha256(described.encode()).hexdigest()


def check(unit: Unit, build: Path) -> bool:
    stamp = PASSES / cache_key(unit, build)
    if stamp.exists():
        return True
    started = time.monotonic()
    # Other people's headers and generated ones are system headers, which clang-tidy never reports.
    command = [CLANG_TIDY, "--quiet", f"--config-file={CONFIG}", "--header-filter=.*", str(unit.source)]
    result = subprocess.run([*command, "--", *unit.flags, "-w"], cwd=build, capture_output=True, text=True)
    passed = result.returncode == 0
    findings = "" if passed else f"\n{result.stdout}{result.stderr}"
    print(f"{time.monotonic() - started:5.1f} s  {unit.source.relative_to(ROOT)}{findings}", flush=True)
    if passed:
        stamp.touch()
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Example: scripts/tidy.py -p build base cli/main.cpp")
    parser.add_argument("-p", dest="build", type=Path, default=ROOT / "build", help="the build folder")
    parser.add_argument("-j", dest="jobs", type=int, default=len(os.sched_getaffinity(0)), help="files at once")
    parser.add_argument("paths", type=Path, nargs="*", default=[ROOT], help="files or folders (default: all)")
    arguments = parser.parse_args()

    build = arguments.build.resolve()
    if not (build / "compile_commands.json").exists():
        parser.error(f"{build} has no compile_commands.json: run `make build` first")
    units = find_units(build, [path.resolve() for path in arguments.paths])
    if not units:
        parser.error(f"{build} compiles no C++ file under those paths")
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(functools.partial(check, build=build), units))
    print(f"clang-tidy: {sum(results)} of {len(results)} files pass")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
