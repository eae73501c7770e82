"""Runs one job in the engine and in transformers, and compares the two."""

import collections
import json
import os
import random
import shutil
import subprocess

import pytest
import torch
import transformers
from safetensors.torch import load_file

from tests.parity import loss_oracle

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]

TINY = {"vocab_size": 301, "hidden_size": 128, "intermediate_size": 200, "num_hidden_layers": 3, "pad_token_id": None}
LLAMA3_ROPE = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN_ROPE = {"rope_type": "yarn", "factor": 4.0}


def config(kind, heads, kv_heads, rope=None, **fields):
    if rope:
        fields["rope_parameters"] = rope | {"rope_theta": 50000.0, "original_max_position_embeddings": 64}
        fields["max_position_embeddings"] = 256
    return kind(**TINY, num_attention_heads=heads, num_key_value_heads=kv_heads, **fields)


FAMILIES = {
    "llama3": config(transformers.LlamaConfig, 8, 2, LLAMA3_ROPE, head_dim=64),
    "smollm2": config(transformers.LlamaConfig, 4, 4, tie_word_embeddings=True),
    "qwen2": config(transformers.Qwen2Config, 2, 1, tie_word_embeddings=True),
    "qwen3": config(transformers.Qwen3Config, 6, 2, head_dim=128),
    "yarn": config(transformers.Qwen2Config, 2, 1, YARN_ROPE),
}
# Prompt and response lengths. Every group has an even number of responses, so that they also serve as pairs.
LONG_GROUPS = [(1, [2, 9]), (150, [1, 70, 33, 5]), (17, [129, 230])]
BFLOAT16_SEEDS = range(1, 7)
SHORT_GROUPS = [(1, [2, 1]), (12, [1, 20, 7, 3])]


def save_random_model(family, folder, scalar_head=False, **changes):
    """Sharded bfloat16 weights, with biases and norm weights far enough from 0 and 1 to matter."""
    torch.manual_seed(0)
    settings = FAMILIES[family].__class__(**FAMILIES[family].to_dict() | changes)
    if scalar_head:
        settings.num_labels = 1
    model = model_class(scalar_head).from_config(settings)
    for key, parameter in model.named_parameters():
        parameter.data.normal_(float("norm" in key), 0.08 if parameter.dim() == 2 else 0.2)
    model.bfloat16().save_pretrained(folder, max_shard_size="300KB")
    return folder


def model_class(scalar_head):
    return transformers.AutoModelForSequenceClassification if scalar_head else transformers.AutoModelForCausalLM


def load(folder, device, dtype=torch.float32, scalar_head=False):
    return model_class(scalar_head).from_pretrained(folder, dtype=dtype).to(device)


def make_job(folder, model, sampling=None, loss=None, off_policy=False, groups=LONG_GROUPS, seed=1, **settings):
    """Random tokens, unless given, with masks, and columns scattered around the model's own scores."""
    rng = random.Random(seed)

    def ids(count):
        return [rng.randrange(model.config.get_text_config().vocab_size) for _ in range(count)]

    prompts = [ids(length) for length, _ in groups]
    samples = [(i, ids(length)) for i, (_, lengths) in enumerate(groups) for length in lengths]
    prompts, samples = settings.pop("prompts", prompts), settings.pop("samples", samples)
    sampling = loss_oracle.DEFAULT_SAMPLING | (sampling or {})
    loss = {"kind": "policy"} | (loss or {})
    with torch.no_grad():
        if loss["kind"] in ("value", "rm"):
            scores = [loss_oracle.values(model, prompts[i], tokens) for i, tokens in samples]
        else:
            scores = [loss_oracle.log_probs(model, prompts[i], tokens, sampling)[0] for i, tokens in samples]
    true = torch.cat(scores).tolist()
    scattered = ["generation_log_prob", "reference_log_prob", "previous_value", "return"]
    per_token = {name: [x + rng.gauss(0, 0.5) for x in true] for name in scattered + ["previous_log_prob"] * off_policy}
    per_token["advantage"] = [rng.gauss(0, 1) for _ in true]
    per_token["token_mask"] = [float(rng.random() < 0.8) for _ in true]
    per_sample = {
        "sample_mask": [float(i not in (2, 3)) for i in range(len(samples))],
        "reward": [float(i % 3) - 0.5 for i in range(len(samples))],
    }
    job = {
        "model": str(folder),
        "device": model.device.type,
        "precision": "float32",
        "max_sequence_length": 256,
        "sampling": sampling,
        "loss": loss_oracle.DEFAULT_LOSSES[loss["kind"]] | loss,
        "prompts": prompts,
        "samples": samples,
        "per_sample": per_sample,
        "per_token": per_token,
        "steps": 1,
        "learning_rate": 0.0,
        "weight_decay": 0.0,
        "max_grad_norm": 1.0,
        "decay_vectors": True,
    }
    batch = loss_oracle.Batch(job, "cpu")
    job["valid_tokens"] = batch.m.sum().item()
    job["valid_sequences"] = batch.sm.sum().item()
    job["positive_tokens"] = (batch.m * batch.spread(batch.columns["reward"] > 0)).sum().item()
    return job | settings


def read_tensors(folder):
    return {key: tensor.clone() for file in folder.glob("*.safetensors") for key, tensor in load_file(file).items()}


def run_engine(job, build_dir, folder):
    """With a layout, the replicas' results are joined as one rank would give them."""
    (folder / "job.json").write_text(json.dumps(job))
    environment = os.environ | ({"OMP_NUM_THREADS": "1"} if "layout" in job else {})
    subprocess.run(
        [build_dir / "tests/bin/engine_probe", folder / "job.json"], check=True, env=environment, timeout=280
    )
    result = json.loads((folder / "result.json").read_text())
    for replica in range(1, job.get("layout", [1])[-1]):
        part = json.loads((folder / f"result.{replica}.json").read_text())
        assert part.get("grad_norms") == result.get("grad_norms")
        for name in {"scores", "reference_scores"} & set(part):
            result[name] += part[name]
        for name in {"metrics", "evaluated"} & set(part):
            for metric, value in part[name].items():
                join = {"_min": min, "_max": max}.get(metric[-4:], sum)
                result[name][metric] = join([result[name][metric], value]) if metric in result[name] else value
    for name in ("gradients", "weights"):
        result[name] = read_tensors(folder / name)
        if not job.get("with_optimizer"):  # Or else it is a state to be loaded.
            shutil.rmtree(folder / name, ignore_errors=True)
    return result


def trained_parameters(model):
    """By the engine's names, which lack what PEFT adds."""
    return {
        name.replace(".default", "").replace(".modules_to_save", ""): parameter
        for name, parameter in model.named_parameters()
        if parameter.requires_grad
    }


def run_transformers(model, job, **models):
    """The same fields as the engine's result."""
    model.zero_grad()
    metrics, scores = loss_oracle.evaluate(model, job, **models)
    metrics["loss"].backward()
    return {
        "metrics": {name: value.item() for name, value in metrics.items()},
        "scores": scores.tolist(),
        "gradients": {name: parameter.grad.float().cpu() for name, parameter in trained_parameters(model).items()},
    }


def relative_error(actual, expected):
    actual, expected = (torch.as_tensor(x).double().cpu() for x in (actual, expected))
    return ((actual - expected).norm() / expected.norm()).item()


def error_ratios(trials, pool_of=str):
    """Our error over transformers', for each pool of keys. A trial maps a key to ours, theirs, and the true value.

    One batch's error can hang on the rounding of a single large activation, in either program, so trials are pooled.
    """
    squares = collections.defaultdict(lambda: torch.zeros(2))
    for trial in trials:
        for key, (ours, theirs, truth) in trial.items():
            squares[pool_of(key)] += torch.tensor([relative_error(ours, truth), relative_error(theirs, truth)]) ** 2
    return {pool: (ours / theirs).sqrt().item() for pool, (ours, theirs) in squares.items()}


def assert_matches(result, expected):
    assert relative_error(result["scores"], expected["scores"]) < 1e-5
    assert result["metrics"] == pytest.approx(expected["metrics"], rel=1e-3, abs=1e-5)
    assert result["evaluated"] == pytest.approx(expected["metrics"], rel=1e-3, abs=1e-5)
    assert result["gradients"].keys() == expected["gradients"].keys()
    for name, gradient in expected["gradients"].items():
        assert relative_error(result["gradients"][name], gradient) < 1e-3, name


def rescore_generated(model, job, result):
    """The sampler's log-probs, and transformers' for the same tokens."""
    with torch.no_grad():
        rescored = [
            loss_oracle.log_probs(model, job["prompts"][response["prompt"]], response["tokens"], job["sampling"])[0]
            for response in result["generated"]
        ]
    return [x for response in result["generated"] for x in response["log_probs"]], torch.cat(rescored).tolist()
