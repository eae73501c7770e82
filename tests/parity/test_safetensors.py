"""Our safetensors reader and writer against the format's own package."""

import json
import subprocess

import pytest
import torch
from safetensors.torch import load_file, save_file


@pytest.mark.parametrize(("shard_bytes", "sharded"), [(10**9, False), (64, True)])
def test_the_package_reads_back_what_it_wrote_and_we_copied(build_dir, tmp_path, shard_bytes, sharded):
    torch.manual_seed(0)
    tensors = {
        "model.weight": torch.randn(3, 7).bfloat16(),
        "half": torch.randn(5).half(),
        "single": torch.randn(2, 3, 4),
        "scalar": torch.tensor(1.5, dtype=torch.float64),
        "empty": torch.zeros(0, 4),
        'odd "name" é': torch.arange(3, dtype=torch.uint8),
        "positions": torch.arange(9),
    }
    save_file(tensors, tmp_path / "model.safetensors", metadata={"format": "pt"})
    copy = tmp_path / "copy"
    copy.mkdir()

    subprocess.run([build_dir / "tests/bin/copy_safetensors", tmp_path, copy, str(shard_bytes)], check=True)

    shards = {file.name: load_file(file) for file in copy.glob("*.safetensors")}
    copied = {name: tensor for shard in shards.values() for name, tensor in shard.items()}
    torch.testing.assert_close(copied, tensors, rtol=0, atol=0)
    assert (len(shards) > 1) == sharded
    if sharded:
        index = json.loads((copy / "model.safetensors.index.json").read_text())
        assert index["weight_map"] == {name: file for file, shard in shards.items() for name in shard}
        assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in tensors.values())
