"""A GPU that is there and cannot be used ends a job with one message, and never sends it to the CPUs unasked."""

import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

import pytest

OLD_DRIVER = {"MOCK_CUDA": "12020", "MOCK_DRIVER": "535.104.05"}
UNUSABLE = [
    pytest.param(OLD_DRIVER, ["version 535.104.05, for CUDA 12.2", "version 580", "Update it"], id="old driver"),
    pytest.param({"MOCK_GPUS": "7575"}, ["Mock 75 is too old", "is 7.5", "8.0 (A100)"], id="old GPU"),
    pytest.param({"MOCK_FAULT": "mismatch"}, ["parts do not match (CUDA error 803)", "nvidia-smi"], id="broken driver"),
]


@pytest.fixture(scope="module")
def driver(tmp_path_factory) -> dict[str, str]:
    """The variables that put the mock in the driver's place."""
    folder = tmp_path_factory.mktemp("driver")
    headers = Path(importlib.util.find_spec("nvidia").submodule_search_locations[0]) / "cu13/include"
    source = Path(__file__).with_name("mock_driver.c")
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{headers}", source, "-o", folder / "libcuda.so.1"], check=True)
    shutil.copy(folder / "libcuda.so.1", folder / "libnvidia-ml.so.1")
    return {"LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', folder)}", "CUDA_VISIBLE_DEVICES": "0,1"}


@pytest.fixture(scope="module")
def has_kernels(build_dir) -> bool:
    return "CPUs only" not in subprocess.check_output([build_dir / "bin/reins", "--version"], text=True)


def the_error(stderr: str) -> str:
    (error,) = (line for line in stderr.splitlines() if "error:" in line)
    return error


@pytest.mark.parametrize(("machine", "said"), UNUSABLE)
@pytest.mark.parametrize("workers", [1, 2])
def test_a_job_is_refused(launch, tiny_recipe, driver, has_kernels, machine, said, workers):
    if not has_kernels and "MOCK_FAULT" not in machine:
        said = ["built for CPUs alone", "nvcc 13"]
    run = launch("run", tiny_recipe, "cluster.device=auto", f"cluster.gpus_per_node={workers}", **driver, **machine)
    error = the_error(run.finish(2).stderr)
    assert all(words in error for words in [*said, "set cluster.device=cpu"]), error
    assert not (run.log_folder / "metrics.jsonl").exists()


@pytest.mark.parametrize(("machine", "said"), UNUSABLE)
def test_an_agent_is_refused(cluster, driver, has_kernels, machine, said):
    if not has_kernels and "MOCK_FAULT" not in machine:
        said = ["built for CPUs alone"]
    cluster.start_controller()
    error = the_error(cluster.run("agent", exit_status=2, **driver, **machine).stderr)
    assert all(words in error for words in [*said, "add --cpu"]), error


def test_an_agent_offers_a_recent_gpu_beside_an_old_one(cluster, driver, has_kernels):
    if not has_kernels:
        pytest.skip("this build is for CPUs alone")
    cluster.start_controller()
    cluster.start("agent", "--name", "a", "--devices", 1, MOCK_GPUS="8070", **driver).wait_for(
        cluster.nodes, "it joined"
    )
    assert [device["name"] for device in cluster.nodes()["a"]["devices"]] == ["Mock 80"]


@pytest.mark.parametrize(
    ("device", "machine"), [("cpu", {}), ("auto", {"MOCK_FAULT": "no GPU"}), ("auto", {"CUDA_VISIBLE_DEVICES": ""})]
)
def test_an_old_driver_is_no_obstacle_where_no_gpu_is_wanted_or_there(launch, tiny_recipe, driver, device, machine):
    run = launch(
        "run", tiny_recipe, f"cluster.device={device}", "grpo.max_num_steps=1", **driver | OLD_DRIVER | machine
    )
    assert run.finish().status["status"] == "finished"


def test_a_gpu_whose_library_is_a_stub_is_not_passed_over(cluster, tiny_recipe, driver):
    with_a_gpu = ["bwrap", "--bind", "/", "/", "--dev", "/dev", "--dev-bind", "/dev/null", "/dev/nvidia0"]
    if subprocess.run([*with_a_gpu, "true"]).returncode != 0:
        pytest.skip("bubblewrap cannot make a namespace here")
    run = cluster.run(
        "run", tiny_recipe, "cluster.device=auto", prefix=with_a_gpu, exit_status=2, MOCK_FAULT="stub", **driver
    )
    assert "the toolkit's stub" in the_error(run.stderr)
