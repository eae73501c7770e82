"""Jobs on several nodes, and `reins scale`."""

import json

from tests.support.launches import ENDLESS, read_lines
from tests.support.networks import Switch
from tests.support.resumes import write_job

SEPARATE = "++policy.generation.colocated={enabled:false,resources:{gpus_per_node:1}}"


def test_a_job_trains_on_two_nodes_once_they_can_reach_each_other(cluster, tiny_llama, tmp_path):
    with Switch() as switch:
        host = switch.add_host()
        cluster.start_controller("--listen=0.0.0.0:0", "--advertise", switch.head.address, prefix=switch.head.prefix)
        cluster.start_agent("far", prefix=host.prefix)
        cluster.start_agent("apart", "--address=lo", prefix=switch.head.prefix)
        job = cluster.submit(write_job(tmp_path, tiny_llama, "sft", steps=2), "++cluster.num_nodes=2")
        assert "cannot all reach each other" in cluster.status(job)["reason"]

        cluster.start_agent("near", "--address=cable", prefix=switch.head.prefix)
        addresses = {name: node["address"] for name, node in cluster.nodes().items()}
        assert addresses == {"far": host.address, "apart": "127.0.0.1", "near": switch.head.address}
        cluster.run("wait", job)
        assert "Starting attempt 1 on far, near" in cluster.log(job)
        assert (cluster.status(job)["step"], cluster.status(job)["attempts"]) == (2, 1)
        cluster.shut_down()


def test_scale_changes_generators_as_the_job_runs_and_trainers_through_a_checkpoint(cluster, tiny_recipe):
    def wait_for_generators(*nodes: str) -> dict:
        status = cluster.wait_for_job(job, lambda job: tuple(g["node"] for g in job["generators"]) == nodes, str(nodes))
        return cluster.wait_for_step(job, status["step"] + 2)

    cluster.start_controller()
    cluster.start_agent("a", devices=2)
    job = cluster.submit(tiny_recipe, *ENDLESS, SEPARATE, "++cluster.gpus_per_node=2")
    wait_for_generators("a")

    assert "it needs more generators" in cluster.run("scale", job, "--generators=2").stderr
    cluster.start_agent("b")
    wait_for_generators("a", "b")
    assert "1 CPU worker + 2 generators" in cluster.run("jobs").stdout
    assert "Generators   a, device 1\n             b, device 0\n" in cluster.run("status", job).stdout
    cluster.run("scale", job, "--generators=1")
    assert wait_for_generators("a")["attempts"] == 1

    assert "keeps its size" in cluster.run("scale", job, "--nodes=3", exit_status=2).stderr
    assert "whole number" in cluster.run("scale", job, "--nodes=two", exit_status=2).stderr
    assert "give --generators" in cluster.run("scale", job, exit_status=2).stderr
    cluster.run("scale", job, "--gpus-per-node=2")
    status = wait_for_generators("b")
    assert (status["placement"], status["restarts"]) == ([{"node": "a", "devices": [0, 1]}], 0)

    cluster.run("cancel", job)
    status = cluster.wait_for_state(job, "cancelled")
    first, second = (cluster.work / folder for folder in status["log_folders"])
    assert json.loads((first / "status.json").read_text())["status"] == "stopped"
    steps = [line["step"] for folder in (first, second) for line in read_lines(folder / "metrics.jsonl")]
    assert steps == list(range(1, status["step"] + 1))


def test_run_says_how_to_use_several_nodes(launch, tiny_recipe):
    assert "reins submit" in launch("run", tiny_recipe, "++cluster.num_nodes=2").finish(2).stderr


def test_run_refuses_more_gpus_than_there_are(launch, tiny_recipe):
    run = launch("run", tiny_recipe, "cluster.device=cuda", "++cluster.gpus_per_node=2", CUDA_VISIBLE_DEVICES="")
    assert "cluster.gpus_per_node: it is 2, but CUDA finds 0" in run.finish(2).stderr
