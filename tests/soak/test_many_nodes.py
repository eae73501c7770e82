"""Faults of jobs on many nodes, above all of the two flagship recipes in eight network namespaces."""

import json
import math
import signal
from pathlib import Path

import pytest
import torch
from transformers import Qwen2Config, Qwen2ForCausalLM

from tests.support.launches import ENDLESS, IMPATIENT, NO_RESTARTS, read_lines
from tests.support.networks import Switch, ip
from tests.support.tiny_models import byte_tokenizer

pytestmark = pytest.mark.soak

NODES = 8
# The recipes save at step 10.
STEPS = 20
# Each recipe's workers a node, its model's heads and key-value heads, and the layout that it names.
RECIPES = {
    "ppo-qwen2.5-1.5b-gsm8k-1n8g-megatron": (1, 4, 2, "tensor 2 x context 2"),
    "ppo-dsr1-7b-math-8n8g-megatron": (2, 8, 4, "tensor 4 x context 2"),
}


def save_tiny_qwen(folder: Path, heads: int, key_value_heads: int) -> Path:
    tokenizer = byte_tokenizer()
    config = Qwen2Config(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=1,
        num_attention_heads=heads,
        num_key_value_heads=key_value_heads,
        head_dim=64,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    Qwen2ForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def smaller(model: Path, rows: Path) -> list[str]:
    """Overrides of the model, the data, the lengths and the batch."""
    rows.write_text("".join(json.dumps({"input": f"Say {n % 10}", "output": str(n % 10)}) + "\n" for n in range(512)))
    return [
        *(f"{role}={{model_name:{model},tokenizer:{{name:{model}}}}}" for role in ("policy", "value")),
        *(f"data.{part}={{dataset_name:ResponseDataset,data_path:{rows}}}" for part in ("train", "validation")),
        "data.default.system_prompt_file=null",
        "data.max_input_seq_length=24",
        "policy.max_total_sequence_length=32",
        "policy.generation.max_new_tokens=6",
        "policy.generation.vllm_cfg.max_model_len=32",
        f"ppo={{max_num_steps:{STEPS},num_prompts_per_step:16,max_val_samples:8,val_batch_size:8}}",
        "policy.train_global_batch_size=8",
    ]


@pytest.mark.parametrize("placement", ["colocated", "separate"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_flagship_recipe_finishes_though_a_node_is_lost(cluster, public_data, tmp_path, recipe, placement):
    workers, heads, key_value_heads, layout = RECIPES[recipe]
    overrides = smaller(save_tiny_qwen(tmp_path / "model", heads, key_value_heads), tmp_path / "rows.jsonl")
    overrides.append(f"cluster={{num_nodes:{NODES},gpus_per_node:{workers}}}")
    if placement == "separate":
        overrides.append(f"policy.generation.colocated={{enabled:false,resources:{{num_nodes:{NODES // 2}}}}}")

    with Switch() as switch:
        cluster.start_controller(f"--listen={switch.head.address}:0", prefix=switch.head.prefix)
        hosts = {f"node{number}": switch.add_host() for number in range(NODES)}
        for name, host in hosts.items():
            cluster.start_agent(name, devices=workers, prefix=host.prefix)
        job = cluster.submit(public_data / f"nemo-configs/examples/configs/recipes/llm/{recipe}.yaml", *overrides)
        # Trainers go back to their checkpoint, and generators need some steps for their replacements to take part.
        status = cluster.wait_for_step(job, 11 if placement == "colocated" else 2)
        assert len(cluster.worker_pids()) == NODES * workers

        # As in a power cut, no peer is told that its connections have closed.
        lost = (status["generators"] or status["placement"])[-1]["node"]
        hosts[lost].set_link("down")
        cluster.agents[lost].signal_group(signal.SIGKILL)
        cluster.start_agent("new", devices=workers, prefix=switch.add_host().prefix)
        cluster.wait_for_job(job, lambda _: cluster.nodes()["new"]["devices"][0]["job"], "it used the new node")

        status = cluster.wait_for_state(job, "finished")
        log = cluster.log(job)
        cluster.shut_down()

    assert layout in log
    assert f" on {lost} " in status["last_fault"]
    assert status["restarts"] == (1 if placement == "colocated" else 0)
    assert ("Restarting from the checkpoint of step 10" in log) == (placement == "colocated")
    assert (f"Generating on worker {NODES * workers} too" in log) == (placement == "separate")
    lines = [line for folder in status["log_folders"] for line in read_lines(cluster.work / folder / "metrics.jsonl")]
    losses = {line["step"]: line["train/loss"] for line in lines if line["step"] > 0}
    assert sorted(losses) == list(range(1, STEPS + 1))
    assert all(math.isfinite(loss) for loss in losses.values())
    assert (Path(status["model_folder"]) / "config.json").exists()


def test_a_node_that_cannot_be_reached_is_named_with_its_address(cluster, tiny_recipe):
    with Switch() as switch:
        cluster.start_controller(IMPATIENT, f"--listen={switch.head.address}:0", prefix=switch.head.prefix)
        cluster.start_agent("a", prefix=switch.add_host().prefix)
        host = switch.add_host()
        ip(f"-n {host.namespace} address add 198.51.100.1/32 dev lo")
        cluster.start_agent("b", "--address=198.51.100.1", prefix=host.prefix)
        job = cluster.submit(tiny_recipe, "++cluster.num_nodes=2", NO_RESTARTS)
        reason = cluster.wait_for_state(job, "failed")["reason"]
        cluster.shut_down()
    assert "on b answered no heartbeat for 3 s, and never has at 198.51.100.1:" in reason


def test_generator_groups_leave_their_nodes_and_the_job_runs_on(cluster, tiny_recipe):
    def wait_for_generators_on(*nodes: str) -> dict:
        cluster.wait_for_job(job, lambda job: {g["node"] for g in job["generators"]} == set(nodes), str(nodes))
        return cluster.wait_for_step(job, cluster.status(job)["step"] + 2)

    cluster.start_controller()
    for name in "abc":
        cluster.start_agent(name, devices=2)
    job = cluster.submit(
        tiny_recipe,
        *ENDLESS,
        "++cluster={num_nodes:3,gpus_per_node:2}",
        "++policy.generation={colocated:{enabled:false,resources:{num_nodes:2}},vllm_cfg:{tensor_parallel_size:2}}",
    )
    wait_for_generators_on("b", "c")

    cluster.run("drain", "b")
    wait_for_generators_on("c")
    cluster.restart_controller(signal.SIGKILL)
    cluster.run("drain", "b", "--undo")
    wait_for_generators_on("b", "c")
    # As from a scheduler, the signal reaches the workers too.
    cluster.agents["c"].signal_group(signal.SIGTERM)
    cluster.agents["c"].finish()
    status = wait_for_generators_on("b")
    assert (status["attempts"], status["last_fault"]) == (1, None)

    cluster.agents["b"].signal_group(signal.SIGTERM)
    cluster.agents["b"].finish()
    status = cluster.wait_for_state(job, "queued")
    assert (status["checkpoint_step"], status["restarts"]) == (status["step"], 0)
