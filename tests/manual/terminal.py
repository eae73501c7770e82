"""A reader's terminal: one bash, which takes a page's commands one at a time and keeps its state between them."""

import contextlib
import os
import shlex
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from tests.support.clusters import MARK, kill_marked
from tests.support.launches import wait_until
from tests.support.paths import ROOT

WRAPPER = """#!{python} -IS
import sys
sys.path.append({root!r})
from tests.manual.short_runs import become_reins
become_reins({reins!r}, sys.argv[1:])
"""


def syntax_error(text: str) -> str:
    return subprocess.run(["bash", "-n"], input=text, capture_output=True, text=True).stderr


def statements(text: str, first_line: int) -> Iterator[tuple[int, str]]:
    """Each whole command, after its line. One may span lines, as a loop or a here-document does."""
    pending = ""
    for number, line in enumerate(text.splitlines(keepends=True), first_line):
        if pending or line.strip()[:1] not in ("", "#"):
            pending += line
            if not line.endswith("\\\n") and not syntax_error(pending):
                yield number + 1 - pending.count("\n"), pending
                pending = ""


def is_at_rest(pid: int) -> bool:
    """Whether it has ended, or all its threads wait. One that is short of a core counts as running."""
    states = set()
    for stat in Path(f"/proc/{pid}/task").glob("*/stat"):
        with contextlib.suppress(OSError):
            states.add(stat.read_text().rpartition(")")[2].split()[0])
    return states <= {"S", "Z"}


class Terminal:
    """It starts in an empty folder, has no GPU, and sends all that is not for this machine to the mock hub."""

    def __init__(self, reins: Path, hub_endpoint: str, scratch: Path):
        self.folder = scratch / "work"
        self._scratch = scratch
        self._mark = uuid.uuid4().hex
        self._servers: list[int] = []
        self._commands = 0
        for name in ("work", "home", "tmp", "bin"):
            (scratch / name).mkdir()
        (scratch / "bin/reins").write_text(WRAPPER.format(python=sys.executable, root=str(ROOT), reins=str(reins)))
        (scratch / "bin/reins").chmod(0o755)
        self.environment = {
            MARK: self._mark,
            "PATH": os.pathsep.join(map(str, [scratch / "bin", Path(sys.executable).parent, os.environ["PATH"]])),
            "HOME": str(scratch / "home"),
            "TMPDIR": str(scratch / "tmp"),
            "LANG": "C.UTF-8",
            "CUDA_VISIBLE_DEVICES": "",
            "OMP_NUM_THREADS": "1",
            "HF_ENDPOINT": hub_endpoint,
            "HF_HUB_ETAG_TIMEOUT": "300",  # A stand-in is made when it is first asked for.
            "http_proxy": hub_endpoint,
            "https_proxy": hub_endpoint,
            "no_proxy": "127.0.0.1,localhost",
        }
        self._bash = subprocess.Popen(
            ["bash", "-o", "pipefail"],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run(self, command: str, may_fail: bool = False) -> tuple[int, str]:
        """Its status and output. Unless it `may_fail`, it runs under `set -e`, and a failure closes the terminal."""
        self._commands += 1
        script, output, result = (self._scratch / f"{self._commands}.{end}" for end in ("sh", "out", "result"))
        script.write_text(command)
        source, sink, report = (shlex.quote(str(file)) for file in (script, output, result))
        typed = (
            f'set {"+" if may_fail else "-"}e; source {source} </dev/null &>{sink}; echo "$? ${{!:-0}} $PWD" >{report}'
        )
        print(typed, file=self._bash.stdin, flush=True)

        def reported() -> bool:
            return result.exists() and result.read_text().endswith("\n")

        try:
            wait_until(lambda: reported() or self._bash.poll() is not None, "the command to end")
        except AssertionError as error:
            return -1, f"{output.read_text(errors='replace')}\n{error}"
        if not reported():
            return self._bash.returncode or -1, output.read_text(errors="replace")
        status, newest_job, folder = result.read_text()[:-1].split(" ", 2)
        self.folder = Path(folder)
        if int(newest_job) not in (0, *self._servers):
            status = self._await_server(int(newest_job))
        return int(status), output.read_text(errors="replace")

    def _await_server(self, pid: int) -> int:
        """A reader lets a server settle before typing on. Returns its status if it has ended instead."""
        self._servers.append(pid)

        def settled() -> bool:
            for _ in range(20):
                if not all(map(is_at_rest, self._servers)):
                    return False
                time.sleep(0.01)
            return True

        wait_until(settled, "the server to start")
        return self.run(f"kill -0 {pid} || wait {pid}", may_fail=True)[0]

    def close(self) -> None:
        kill_marked(self._mark)
        self._bash.communicate()
