"""A Slurm cluster of two nodes on this machine, with its own ports, folders and munge key."""

import contextlib
import os
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

from tests.support.clusters import MARK, kill_marked, marked_processes
from tests.support.launches import PATIENCE_SECONDS, wait_until

NODES = ("one", "two")

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/linear
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=30
NodeName=one NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]}
NodeName=two NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]}
PartitionName=normal Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Slurm:
    def __init__(self):
        # Not pytest's folder: munged wants a short path that anyone may enter.
        self._temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self._temporary.name)
        self._daemon_mark, self._job_mark = uuid.uuid4().hex, uuid.uuid4().hex
        self._environment = os.environ | {"SLURM_CONF": str(self.folder / "slurm.conf"), "OMP_NUM_THREADS": "1"}
        self._daemons: list[subprocess.Popen] = []

    def start(self) -> None:
        folder = self.folder
        folder.chmod(0o755)
        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, host=host, ports=free_ports(3)))
        self.run("/usr/sbin/mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        self._start("munged", "--foreground", *(f"--{option}={folder}/munge.{end}" for option, end in files.items()))
        wait_until((folder / "munge.socket").exists, "munged")
        self._start("slurmctld", "-D")
        for node in NODES:
            self._start("slurmd", "-D", "-N", node)

        def ready() -> bool:
            assert all(daemon.poll() is None for daemon in self._daemons), (folder / "daemons.log").read_text()
            return self.run("sinfo", "-h", "-p", "normal", "-o", "%T %D", check=False) == f"idle {len(NODES)}"

        wait_until(ready, "Slurm's nodes")

    def _start(self, program: str, *arguments: str) -> None:
        environment = self._environment | {MARK: self._daemon_mark}
        with (self.folder / "daemons.log").open("a") as log:
            command = [f"/usr/sbin/{program}", *arguments]
            self._daemons.append(subprocess.Popen(command, env=environment, stdout=log, stderr=log))

    def run(self, *command, cwd: Path | None = None, check: bool = True, **environment) -> str:
        environment = self._environment | {MARK: self._job_mark} | environment
        result = subprocess.run(
            [*map(str, command)], cwd=cwd, env=environment, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
        assert result.returncode == 0 or not check, result.stderr
        return result.stdout.strip()

    def show(self, job: str) -> dict[str, str]:
        """Such as JobState, Restarts and ExitCode."""
        return dict(word.split("=", 1) for word in self.run("scontrol", "show", "job", job).split() if "=" in word)

    def wait_for_end(self, job: str) -> dict[str, str]:
        wait_until(lambda: not self.run("squeue", "-h", "-j", job), f"Slurm's job {job} to end")
        return self.show(job)

    def job_processes(self) -> dict[int, list[str]]:
        return marked_processes(self._job_mark)

    def clean_up(self) -> None:
        kill_marked(self._job_mark)
        kill_marked(self._daemon_mark)
        for daemon in self._daemons:
            daemon.wait()
        self._temporary.cleanup()
