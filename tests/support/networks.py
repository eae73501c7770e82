"""Network namespaces that stand for the hosts of a cluster. They are joined to each other, and to nothing else."""

import contextlib
import subprocess
import uuid
from dataclasses import dataclass

import pytest


def ip(words: str) -> None:
    subprocess.run(["ip", *words.split()], check=True, capture_output=True)


@dataclass
class Host:
    namespace: str
    address: str

    @property
    def prefix(self) -> list[str]:
        """Of a command that is to run there."""
        return ["ip", "netns", "exec", self.namespace]

    def set_link(self, state: str) -> None:
        ip(f"-n {self.namespace} link set dev cable {state}")


class Switch(contextlib.ExitStack):
    """`head` is the host that has the switch, and is meant for the controller. Skips the test without root."""

    def __enter__(self) -> "Switch":
        self._hosts = 0
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            try:
                self.head = self._new_host()
                ip(f"-n {self.head.namespace} link add name cable type bridge")
            except (OSError, subprocess.CalledProcessError) as error:
                pytest.skip(f"cannot make network namespaces, which takes root and iproute2: {error}")
            on_failure.pop_all()
        self._bring_up(self.head)
        return self

    def add_host(self) -> Host:
        host, head = self._new_host(), self.head.namespace
        ip(f"-n {head} link add name port{self._hosts} type veth peer name cable netns {host.namespace}")
        ip(f"-n {head} link set dev port{self._hosts} master cable up")
        self._bring_up(host)
        return host

    def _new_host(self) -> Host:
        self._hosts += 1
        host = Host(f"reins-test-{uuid.uuid4().hex[:8]}", f"192.0.2.{self._hosts}")
        ip(f"netns add {host.namespace}")
        self.callback(ip, f"netns delete {host.namespace}")
        return host

    @staticmethod
    def _bring_up(host: Host) -> None:
        ip(f"-n {host.namespace} address add {host.address}/24 dev cable")
        ip(f"-n {host.namespace} link set dev lo up")
        host.set_link("up")
