"""The engine against transformers: log-probs, sampling, the GRPO loss and its gradient, and the optimizer."""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

from tests.parity.grpo_oracle import DEFAULT_LOSS, DEFAULT_SAMPLING, log_probs, loss_and_metrics

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]

TINY = {"vocab_size": 301, "hidden_size": 128, "intermediate_size": 200, "num_hidden_layers": 3}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
FAMILIES = {
    "llama3": transformers.LlamaConfig(
        **TINY, num_attention_heads=8, num_key_value_heads=2, head_dim=64, rope_parameters=LLAMA3_ROPE
    ),
    "smollm2": transformers.LlamaConfig(**TINY, num_attention_heads=4, num_key_value_heads=4, tie_word_embeddings=True),
    "qwen2": transformers.Qwen2Config(**TINY, num_attention_heads=2, num_key_value_heads=1, tie_word_embeddings=True),
    "qwen3": transformers.Qwen3Config(**TINY, num_attention_heads=6, num_key_value_heads=2, head_dim=128),
}
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = [*FAMILIES, "pretrained"]


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    """Sharded bfloat16 weights, with biases and norm weights far enough from 0 and 1 to matter."""

    def make(name):
        if name == "pretrained":
            from huggingface_hub import snapshot_download

            files = ["config.json", "model.safetensors"]
            return Path(os.environ.get("REINS_TEST_MODEL") or snapshot_download(REAL_MODEL, allow_patterns=files))
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(FAMILIES[name])
        for key, parameter in model.named_parameters():
            parameter.data.normal_(float("norm" in key), 0.08 if parameter.dim() == 2 else 0.2)
        folder = tmp_path_factory.mktemp(name)
        model.bfloat16().save_pretrained(folder, max_shard_size="300KB")
        return folder

    return make


def load(folder, device, dtype=torch.float32):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(device)


def make_job(folder, model, sampling=None, loss=None, off_policy=False, long=True, **settings):
    """Random tokens in groups of awkward sizes, with masks, and log-prob columns scattered around the true ones."""
    rng = random.Random(1)
    groups = [(1, [2, 9]), (150, [1, 70, 33]), (17, [129])] if long else [(1, [2]), (12, [1, 20, 7])]

    def ids(count):
        return [rng.randrange(model.config.vocab_size) for _ in range(count)]

    prompts = [ids(length) for length, _ in groups]
    samples = [(i, ids(length)) for i, (_, lengths) in enumerate(groups) for length in lengths]
    sampling = DEFAULT_SAMPLING | (sampling or {})
    with torch.no_grad():
        true = torch.cat([log_probs(model, prompts[i], tokens, sampling)[0] for i, tokens in samples]).tolist()
    scattered = ["generation_log_prob", "reference_log_prob"] + ["previous_log_prob"] * off_policy
    per_token = {name: [x + rng.gauss(0, 0.5) for x in true] for name in scattered}
    per_token["advantage"] = [rng.gauss(0, 1) for _ in true]
    per_token["token_mask"] = [float(rng.random() < 0.8) for _ in true]
    sample_mask = [float(i != 1) for i in range(len(samples))]
    spread = [mask for mask, (_, tokens) in zip(sample_mask, samples, strict=True) for _ in tokens]
    return {
        "model": str(folder),
        "device": model.device.type,
        "precision": "float32",
        "max_sequence_length": 256,
        "sampling": sampling,
        "loss": DEFAULT_LOSS | (loss or {}),
        "prompts": prompts,
        "samples": samples,
        "per_sample": {"sample_mask": sample_mask},
        "per_token": per_token,
        "valid_tokens": sum(a * b for a, b in zip(spread, per_token["token_mask"], strict=True)),
        "valid_sequences": sum(sample_mask),
        "steps": 1,
        "learning_rate": 0.0,
        "weight_decay": 0.0,
        "max_grad_norm": 1.0,
        "decay_vectors": True,
    } | settings


@pytest.fixture
def run_engine(build_dir, tmp_path):
    def run(job):
        (tmp_path / "job.json").write_text(json.dumps(job))
        subprocess.run([build_dir / "tests/bin/engine_probe", tmp_path / "job.json"], check=True)
        result = json.loads((tmp_path / "result.json").read_text())
        for name in ("gradients", "weights"):
            file = tmp_path / name / "model.safetensors"
            result[name] = {key: tensor.clone() for key, tensor in load_file(file).items()}
            file.unlink()
        return result

    return run


def run_transformers(model, job):
    """The same fields as the engine's result."""
    model.zero_grad()
    loss, metrics, scores = loss_and_metrics(model, job)
    loss.backward()
    gradients = {name: parameter.grad.float().cpu() for name, parameter in model.named_parameters()}
    return {"metrics": metrics, "log_probs": scores.tolist(), "gradients": gradients}


def relative_error(actual, expected):
    actual, expected = (torch.as_tensor(x).double().cpu() for x in (actual, expected))
    return ((actual - expected).norm() / expected.norm()).item()


def assert_matches(result, expected):
    assert relative_error(result["log_probs"], expected["log_probs"]) < 1e-5
    assert result["metrics"] == pytest.approx(expected["metrics"], rel=1e-3, abs=1e-5)
    assert result["gradients"].keys() == expected["gradients"].keys()
    for name, gradient in expected["gradients"].items():
        assert relative_error(result["gradients"][name], gradient) < 1e-3, name


def rescore_generated(model, job, result):
    """The sampler's log-probs, and transformers' for the same tokens."""
    with torch.no_grad():
        rescored = [log_probs(model, job["prompts"][g["prompt"]], g["tokens"], job["sampling"])[0] for g in result["generated"]]
    return [x for g in result["generated"] for x in g["log_probs"]], torch.cat(rescored).tolist()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODELS)
def test_float32_matches_transformers(name, device, model_folder, run_engine):
    folder = model_folder(name)
    model = load(folder, device)
    job = make_job(folder, model, long=name != "pretrained" or device == "cuda")
    result, expected = run_engine(job), run_transformers(model, job)

    assert_matches(result, expected)
    assert result["log_probs"] == pytest.approx(expected["log_probs"], abs=1e-4)
    assert result["reference_log_probs"] == pytest.approx(expected["log_probs"], abs=1e-4)
    sampled, rescored = rescore_generated(model, job, result)
    assert sampled == pytest.approx(rescored, abs=1e-4)


@needs_gpu
@pytest.mark.parametrize("name", MODELS)
def test_bfloat16_errs_at_most_half_again_as_much_as_transformers(name, model_folder, run_engine):
    folder = model_folder(name)
    exact, rounded = load(folder, "cuda"), load(folder, "cuda", torch.bfloat16)
    job = make_job(folder, exact, precision="bfloat16")
    result, expected, theirs = run_engine(job), run_transformers(exact, job), run_transformers(rounded, job)

    sampled, rescored = rescore_generated(exact, job, result)
    triples = {key: [x["gradients"][key] for x in (result, theirs, expected)] for key in expected["gradients"]}
    triples["log_probs"] = [x["log_probs"] for x in (result, theirs, expected)]
    triples["sampled"] = [sampled, rescore_generated(rounded, job, result)[1], rescored]
    ratios = {key: relative_error(a, truth) / relative_error(b, truth) for key, (a, b, truth) in triples.items()}
    worst = max(ratios, key=ratios.get)
    print(f"{name}: log-probs {ratios['log_probs']:.2f}, sampled {ratios['sampled']:.2f}, {worst} {ratios[worst]:.2f}")
    assert ratios[worst] <= 1.5, worst


@pytest.mark.parametrize(
    "variant",
    [
        {"sampling": {"temperature": 0.7}},
        {"sampling": {"temperature": 1.2, "top_k": 40, "top_p": 0.8}, "loss": {"kl_penalty": 0.5}},
        {"off_policy": True, "loss": {"ratio_clip_max": 0.28, "ratio_clip_c": 1.5, "kl_penalty": 0}},
        {"off_policy": True, "loss": {"token_level_loss": False, "use_importance_sampling_correction": True}},
        {"loss": {"kl_penalty": 1, "kl_estimator": 1, "kl_input_clamp": 0.4, "kl_output_clamp": None}},
        {"loss": {"kl_penalty": 1, "kl_estimator": 2, "kl_input_clamp": None, "kl_output_clamp": 0.1}},
        {"loss": {"kl_penalty": 1, "use_on_policy_kl_approximation": True}},
    ],
    ids=json.dumps,
)
def test_loss_and_sampling_settings(variant, model_folder, run_engine):
    folder = model_folder("qwen2")
    model = load(folder, "cpu")
    job = make_job(folder, model, **variant)
    result = run_engine(job)

    assert_matches(result, run_transformers(model, job))
    sampled, rescored = rescore_generated(model, job, result)
    assert sampled == pytest.approx(rescored, abs=1e-4)


@pytest.mark.parametrize(("max_grad_norm", "decay_vectors"), [(0.1, True), (None, False)])
def test_updates_match_torch_adamw(max_grad_norm, decay_vectors, model_folder, run_engine):
    folder = model_folder("qwen3")
    model = load(folder, "cpu")
    before = {name: parameter.detach().clone() for name, parameter in model.named_parameters()}
    rates = {"learning_rate": 1e-3, "weight_decay": 0.5}
    job = make_job(folder, model, steps=3, max_grad_norm=max_grad_norm, decay_vectors=decay_vectors, **rates)
    result = run_engine(job)

    groups = [{"params": [p], "weight_decay": 0.5 * (decay_vectors or p.dim() > 1)} for p in model.parameters()]
    optimizer = torch.optim.AdamW(groups, lr=1e-3)
    norms = []
    for _ in range(3):
        run_transformers(model, job)
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), max_grad_norm or torch.inf).item())
        optimizer.step()
    assert result["grad_norms"] == pytest.approx(norms, rel=1e-3)
    for name, parameter in model.named_parameters():
        assert relative_error(result["weights"][name] - before[name], parameter.detach() - before[name]) < 5e-3, name
