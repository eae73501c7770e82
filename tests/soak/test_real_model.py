"""Pretrained weights through the command line, with transformers as the judge. They use a GPU if there is one."""

import os
import re
import statistics
import subprocess

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.launches import read_lines
from tests.support.paths import ROOT

pytestmark = pytest.mark.soak

MODEL = os.environ.get("REINS_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def train(build_dir, folder, recipe, *overrides):
    command = [build_dir / "bin/reins", "run", ROOT / "configs" / recipe, f"policy.model_name={MODEL}", *overrides]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "logs/exp_001"


def load(model):
    return AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).to(DEVICE)


def greedy_accuracy(model, samples):
    tokenizer = AutoTokenizer.from_pretrained(model, padding_side="left")
    prompts = tokenizer([sample["content"][0] for sample in samples], padding=True, return_tensors="pt").to(DEVICE)
    ids = load(model).generate(**prompts, do_sample=False, max_new_tokens=32)
    replies = tokenizer.batch_decode(ids[:, prompts.input_ids.shape[1] :], skip_special_tokens=True)
    numbers = [re.findall(r"(?<![\d)])-?\d+(?:\.\d+)?", reply) or ["nan"] for reply in replies]
    return statistics.mean(float(n[-1]) == float(s["ground_truth"]) for n, s in zip(numbers, samples, strict=True))


def test_the_quickstart_gains_twenty_points_and_transformers_sees_the_same(build_dir, tmp_path):
    logs = train(build_dir, tmp_path, "quickstart.yaml")
    accuracy = [
        line["validation/accuracy"] for line in read_lines(logs / "metrics.jsonl") if "validation/accuracy" in line
    ]
    samples = read_lines(logs / "val_data_step0.jsonl")
    trained_on = {row["content"][0] for file in logs.glob("train_data_step*.jsonl") for row in read_lines(file)}
    assert trained_on and not trained_on & {sample["content"][0] for sample in samples}

    before, after = greedy_accuracy(MODEL, samples), greedy_accuracy(logs / "model", samples)
    print(f"Reins: {accuracy[0]:.1%} to {accuracy[-1]:.1%}; transformers: {before:.1%} to {after:.1%}")
    assert accuracy[-1] - accuracy[0] >= 0.2
    # In bfloat16 a few near-ties fall the other way.
    assert [before, after] == pytest.approx([accuracy[0], accuracy[-1]], abs=0.04)


def test_an_asynchronous_quickstart_gains_twenty_points_from_stale_samples(build_dir, tmp_path):
    # Its samples lag behind what it has learnt, so it gets a few more steps.
    overrides = ["++grpo.async_grpo={enabled:true,max_trajectory_age_steps:2}", "grpo.max_num_steps=20"]
    logs = train(build_dir, tmp_path, "quickstart.yaml", *overrides)
    lines = read_lines(logs / "metrics.jsonl")
    before, after = lines[0]["validation/accuracy"], lines[-1]["validation/accuracy"]
    judged = greedy_accuracy(logs / "model", read_lines(logs / "val_data_step0.jsonl"))
    print(f"Reins: {before:.1%} to {after:.1%}; transformers at the end: {judged:.1%}")
    assert max(line["train/max_trajectory_age"] for line in lines[1:]) == 2
    assert after - before >= 0.2
    assert judged == pytest.approx(after, abs=0.04)


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
def test_gsm8k_samples_have_the_log_probs_that_transformers_gives_them(build_dir, public_data, tmp_path):
    data = [f"data.{entry}.data_path={public_data / 'gsm8k'}" for entry in ("train", "validation")]
    logs = train(build_dir, tmp_path, "gsm8k.yaml", *data, "grpo.max_num_steps=20", "checkpointing.enabled=false")
    errors = [line["train/token_mult_prob_error"] for line in read_lines(logs / "metrics.jsonl") if line["step"] > 0]

    model = load(MODEL)
    differences = {"generation_logprobs": [], "prev_logprobs": []}
    for sample in read_lines(logs / "train_data_step1.jsonl")[::4]:
        ids = torch.tensor(sample["token_ids"], device=DEVICE)
        with torch.no_grad():
            exact = model(ids[None, :-1]).logits[0].log_softmax(1).gather(1, ids[1:, None])[:, 0].cpu()
        for name, found in differences.items():
            found.append((torch.tensor(sample[name][1:]) - exact)[torch.tensor(sample["token_loss_mask"][1:]) > 0])
    against_transformers = {name: torch.cat(found).abs().exp().mean().item() for name, found in differences.items()}
    print(f"median token_mult_prob_error {statistics.median(errors):.4f}; against transformers {against_transformers}")
    assert len(errors) == 20
    assert statistics.median(errors) < 1.03
    assert max(against_transformers.values()) < 1.03
