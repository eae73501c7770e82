"""A machine that has glibc and nothing else, for a user who is not root: bubblewrap over an empty folder."""

import os
import shutil
import subprocess
from pathlib import Path

DEPS = Path(os.environ.get("REINS_DEPS", Path.home() / ".cache/reins"))
CHECKS = DEPS / "package-checks"
RHEL_9_GLIBC = CHECKS / "x86_64-conda-linux-gnu/sysroot/lib64"
GLIBC = {
    *("ld-linux-x86-64.so.2", "libc.so.6", "libdl.so.2", "libm.so.6"),
    *("libpthread.so.0", "libresolv.so.2", "librt.so.1", "libutil.so.1"),
}
NOBODY = 65534
AS_A_USER = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}


def users_folder(path: Path) -> Path:
    path.mkdir(parents=True)
    if AS_A_USER:
        os.chown(path, NOBODY, NOBODY)
    return path


class BareMachine:
    """It has the installation, read-only and at a new path, and a link to its `reins` on the PATH.

    Its glibc is RHEL 9's where scripts/install-deps.sh could fetch that, and otherwise this system's.
    """

    def __init__(self, folder: Path, installation: Path):
        self.home = users_folder(folder / "home")
        glibc = folder / "glibc"
        glibc.mkdir()
        for name in GLIBC:
            shutil.copy((RHEL_9_GLIBC if RHEL_9_GLIBC.exists() else Path("/lib/x86_64-linux-gnu")) / name, glibc)
        self._options = [
            *("--unshare-all", "--die-with-parent", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"),
            *("--ro-bind", glibc, "/lib64", "--symlink", "/lib64", "/lib/x86_64-linux-gnu"),
            *("--ro-bind", installation, "/moved here", "--symlink", "/moved here/bin/reins", "/usr/bin/reins"),
            *("--bind", self.home, "/home/user", "--chdir", "/home/user"),
        ]

    def mount(self, source: Path, path: str) -> None:
        self._options += ["--ro-bind", source, path]

    def share_the_network(self) -> None:
        self._options.append("--share-net")

    def reins(self, *arguments, exit_status: int = 0, **variables) -> subprocess.CompletedProcess:
        variables = {"PATH": "/usr/bin", "HOME": "/home/user", "OMP_NUM_THREADS": "1"} | variables
        settings = [word for name, value in variables.items() for word in ("--setenv", name, value)]
        command = ["bwrap", *self._options, "--clearenv", *settings, "reins", *arguments]
        result = subprocess.run(command, cwd="/", capture_output=True, text=True, timeout=600, **AS_A_USER)
        assert result.returncode == exit_status, result.stderr
        return result
