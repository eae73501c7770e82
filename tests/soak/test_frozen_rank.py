"""A rank that freezes inside a collective. With REINS_TEST_DEVICE=cuda, two NCCL ranks share a GPU."""

import os
import signal
import time

import pytest

from tests.support.devices import DEVICE
from tests.support.launches import NO_RESTARTS
from tests.support.resumes import write_job

pytestmark = pytest.mark.soak


def test_a_rank_frozen_inside_a_collective_is_named_within_30_seconds(launch, tiny_llama, tmp_path):
    run = launch(
        "run",
        write_job(tmp_path, tiny_llama, "sft", steps=1_000_000),
        *(["--share-gpus"] if DEVICE == "cuda" else []),
        *("++cluster.gpus_per_node=2", "++policy.dtensor_cfg.tensor_parallel_size=2", NO_RESTARTS),
        *("sft.max_num_epochs=1000000", "sft.val_period=1000000", "++checkpointing.enabled=false"),
    )
    run.log_folder = tmp_path / "logs" / "exp_001"
    run.wait_for_steps(3)
    peer, victim = run.worker_pids()

    # Every layer has collectives, so while its peer is held, the victim runs into one and stays there.
    os.kill(peer, signal.SIGSTOP)
    time.sleep(2)
    os.kill(victim, signal.SIGSTOP)
    frozen_at = time.monotonic()
    os.kill(peer, signal.SIGCONT)

    run.finish(1)
    seconds = time.monotonic() - frozen_at
    print(f"named within {seconds:.1f} s")
    assert f"reins-worker 1 (pid {victim}) on " in run.stderr
    assert "answered no heartbeat" in run.stderr
    assert seconds < 30
