"""A mock hub that holds one model, and Reins's client for it."""

import hashlib
import json
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.hubs import TOKEN, Files, Hub

NAME = "acme/tiny"
SHARD = "model-00001-of-00002.safetensors"
SHARDS = {SHARD: bytes(range(256)) * 20_000, "part 2/model.safetensors": b"second shard"}
DESCRIPTION = {"config.json": b"{}", "tokenizer.json": b'{"a": 1}', "tokenizer_config.json": b'{"b": 2}'}
UNWANTED = {"README.md": b"read me", "pytorch_model.bin": b"pickle", "consolidated.safetensors": b"again"}


def index_of(*shards: str) -> dict[str, bytes]:
    weight_map = {f"tensor{i}": shard for i, shard in enumerate(shards)}
    return {"model.safetensors.index.json": json.dumps({"weight_map": weight_map}).encode()}


@dataclass
class ModelHub(Hub):
    home: Path
    program: Path
    files: Files = field(default_factory=lambda: DESCRIPTION | SHARDS | index_of(*SHARDS) | UNWANTED)
    faults: list[str] = field(default_factory=list)  # For the next downloads of SHARD.

    def model(self, name: str) -> Files | None:
        return self.files if name == NAME else None

    def next_fault(self, weights_file: str) -> str | None:
        return self.faults.pop(0) if self.faults and weights_file == SHARD else None

    def environment(self, **variables: str) -> dict[str, str]:
        return {"HOME": str(self.home), "HF_HOME": str(self.home), "HF_ENDPOINT": self.endpoint} | variables

    def start(self, *arguments: str, **variables: str) -> subprocess.Popen:
        pipe = subprocess.PIPE
        command = [self.program, *(arguments or (NAME, "--weights"))]
        return subprocess.Popen(command, env=self.environment(**variables), stdout=pipe, stderr=pipe, text=True)

    def fetch(self, *arguments: str, **variables: str) -> Path:
        process = self.start(*arguments, **variables)
        output, errors = process.communicate(timeout=60)
        assert process.returncode == 0, errors
        return Path(output.strip())

    def failure(self, status: int, *arguments: str, **variables: str) -> str:
        process = self.start(*arguments, **variables)
        _, errors = process.communicate(timeout=60)
        assert process.returncode == status, errors
        assert TOKEN not in errors
        return errors

    def shard_ranges(self) -> list[str | None]:
        return [request.range for request in self.requests if request.server == "store" and SHARD in request.path]

    def partial_shard(self) -> Path:
        blobs = self.home / "hub/models--acme--tiny/blobs"
        blobs.mkdir(parents=True, exist_ok=True)
        return blobs / f"{hashlib.sha256(SHARDS[SHARD]).hexdigest()}.incomplete"
