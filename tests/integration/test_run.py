"""`reins run` and `reins bench`, from the command line to the files they leave."""

import json
import re
import statistics

import pytest
import torch
import yaml
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.launches import read_lines


def with_validation(recipe):
    questions = recipe.parent / "questions.jsonl"
    return f"+data.validation={{dataset_name:ResponseDataset,data_path:{questions}}}", "+grpo.val_at_end=true"


def test_a_run_writes_its_config_status_metrics_and_samples(launch, tiny_recipe):
    run = launch("run", tiny_recipe, *with_validation(tiny_recipe), "+policy.dtensor_cfg.enabled=true").finish()

    assert run.status["status"] == "finished"
    assert launch("--version").finish().stdout.startswith(f"reins {run.status['version']}\n")
    assert yaml.safe_load((run.log_folder / "config.yaml").read_text())["grpo"]["val_at_end"] is True
    assert [line["step"] for line in run.metrics] == [1, 2, 3]
    for line in run.metrics:
        assert {"train/loss", "train/reward", "train/grad_norm", "timing/train/total_step_time"} <= line.keys()
        assert line["train/token_mult_prob_error"] == pytest.approx(1, abs=1e-4)
        samples = read_lines(run.log_folder / f"train_data_step{line['step']}.jsonl")
        assert len(samples) == 64
        assert {"content", "token_ids", "token_loss_mask", "advantages", "generation_logprobs"} <= samples[0].keys()
        assert statistics.mean(sample["rewards"] for sample in samples) == pytest.approx(line["train/reward"])
    assert len(read_lines(run.log_folder / "val_data_step3.jsonl")) == 16
    assert "validation/accuracy" in run.metrics[-1]
    assert run.stderr.count("policy.dtensor_cfg") == 1
    assert re.search(r"Training on .*float32.* [KMG]iB", run.stderr)


def test_runs_repeat_exactly_unless_the_seed_differs(launch, tiny_recipe):
    def outcome(*overrides):
        run = launch("run", tiny_recipe, *overrides).finish()
        files = ("train_data_step3.jsonl", "model/model.safetensors")
        return [(run.log_folder / name).read_bytes() for name in files]

    first = outcome()
    assert outcome() == first
    assert all(a != b for a, b in zip(outcome("+grpo.seed=1"), first, strict=True))


def test_the_model_learns_and_transformers_sees_the_gain(launch, tiny_recipe):
    run = launch("run", tiny_recipe, "grpo.max_num_steps=60").finish()

    rewards = [line["train/reward"] for line in run.metrics]
    assert statistics.mean(rewards[:3]) < 0.15
    assert statistics.mean(rewards[-5:]) > 0.4

    tokenizer = AutoTokenizer.from_pretrained(run.log_folder / "model")
    model = AutoModelForCausalLM.from_pretrained(run.log_folder / "model")
    torch.manual_seed(0)
    correct = []
    for digit in "37":
        prompt = tokenizer.apply_chat_template(
            [{"role": "user", "content": f"Say {digit}"}], add_generation_prompt=True, return_tensors="pt"
        )
        replies = model.generate(**prompt, do_sample=True, top_k=0, max_new_tokens=8, num_return_sequences=100)
        texts = tokenizer.batch_decode(replies[:, prompt["input_ids"].shape[1] :])
        correct += [re.findall("[0-9]+", text)[-1:] == [digit] for text in texts]
    assert statistics.mean(correct) > 0.35


def test_a_stop_string_ends_a_response(launch, tiny_recipe, tiny_llama):
    overrides = "+policy.generation.stop_strings=[b,c,f,g,h]", "policy.generation.max_new_tokens=40"
    run = launch("run", tiny_recipe, "grpo.max_num_steps=1", *overrides).finish()

    stops = set(AutoTokenizer.from_pretrained(tiny_llama).convert_tokens_to_ids(list("bcfgh")))
    samples = read_lines(run.log_folder / "train_data_step1.jsonl")
    assert {"stop_string", "length"} <= {sample["stop_reason"] for sample in samples}
    for sample in samples:
        *earlier, last = sample["token_ids"]
        assert stops.isdisjoint(earlier)
        assert (last in stops) == (sample["stop_reason"] == "stop_string")


def test_proxy_variables_do_not_come_between_the_processes(launch, tiny_recipe):
    proxies = dict.fromkeys(("grpc_proxy", "https_proxy", "http_proxy"), "http://proxy.invalid:1")
    assert launch("run", tiny_recipe, no_proxy="", **proxies).finish().status["status"] == "finished"


def test_bench_prints_only_json_with_the_median_step_after_the_first(launch, tiny_llama, tmp_path):
    workload = {"prompts": 2, "generations": 4, "prompt_tokens": 16, "median": 12, "cap": 32, "steps": 5}
    recipe = tmp_path / "bench.yaml"
    recipe.write_text(json.dumps({"bench": {"model": str(tiny_llama), **workload}, "cluster": {"device": "cpu"}}))

    run = launch("bench", recipe, "--json").finish()

    report = json.loads(run.stdout)
    steps = [line["timing/train/total_step_time"] for line in run.metrics]
    assert report["each_step_seconds"] == pytest.approx(steps)
    assert report["step_seconds"] == pytest.approx(statistics.median(steps[1:]))
    assert {"generation", "policy_and_reference_logprobs", "policy_training"} <= report["phase_seconds"].keys()
    assert sum(report["phase_seconds"].values()) <= report["step_seconds"]
    assert report["first_token_seconds"] > 0
    assert report["peak_memory_bytes"] > 0
    assert "Launch to first token" in launch("bench", recipe, "bench.steps=1").finish().stdout
