"""What `reins --version` says of a build."""

import importlib.metadata
import re
import shutil
import subprocess
from pathlib import Path

from tests.support.paths import ROOT


def test_it_names_the_commit_the_kernels_and_libtorch(launch):
    first, *rest = launch("--version").finish().stdout.splitlines()
    facts = dict(line.split(maxsplit=1) for line in rest)
    assert re.fullmatch(r"reins \d+\.\d+\.\d+", first)
    assert re.fullmatch(r"unknown|[0-9a-f]{12}(, with uncommitted changes)?", facts["commit"])
    assert re.fullmatch(r"CPUs only|CUDA 13[\d.]+:( (sm|compute)_\d+a?)+", facts["kernels"])
    assert facts["libtorch"] == importlib.metadata.version("torch").partition("+")[0]


def test_the_commit_comes_from_git_or_from_its_archive(tmp_path):
    checkout, unpacked, output = tmp_path / "checkout", tmp_path / "checkout/unpacked", tmp_path / "version.cpp"
    for file in (".gitattributes", "cli/version.cpp.in", "cmake/commit.txt"):
        (checkout / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / file, checkout / file)
    (checkout / "cmake/commit.txt").write_text("$Format:%H$\n")  # As in a checkout, even if this is an archive.

    def git(*arguments) -> str:
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=checkout, text=True)

    def commit_of(source: Path) -> str:
        script = ROOT / "cmake/WriteVersion.cmake"
        subprocess.run(["cmake", f"-DSOURCE={source}", f"-DOUTPUT={output}", "-P", script], check=True)
        return re.search(r'"commit +(.*)\\n"', output.read_text())[1]

    assert commit_of(checkout) == "unknown"
    git("init", "--quiet")
    git("add", ".")
    git("commit", "--quiet", "--message=First")
    first = git("rev-parse", "HEAD")[:12]
    assert commit_of(checkout) == first
    written = output.stat().st_mtime_ns
    assert (commit_of(checkout), output.stat().st_mtime_ns) == (first, written)

    # An archive keeps its own commit, even inside some other checkout.
    git("archive", "--prefix=unpacked/", f"--output={tmp_path}/source.tar", "HEAD")
    subprocess.run(["tar", "--extract", "--file", tmp_path / "source.tar"], cwd=checkout, check=True)
    git("commit", "--quiet", "--allow-empty", "--message=Second")
    assert commit_of(unpacked) == first

    (checkout / ".gitattributes").write_text("")
    assert commit_of(checkout) == git("rev-parse", "HEAD")[:12] + ", with uncommitted changes"
