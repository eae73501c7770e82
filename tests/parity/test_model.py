"""The decoder against transformers, for each family: log-probs, sampling, gradients and the optimizer."""

import os
import re
from pathlib import Path

import pytest
import torch
from huggingface_hub import snapshot_download

from tests.parity.engine_jobs import (
    BFLOAT16_SEEDS,
    DEVICES,
    FAMILIES,
    LONG_GROUPS,
    SHORT_GROUPS,
    assert_matches,
    error_ratios,
    load,
    make_job,
    needs_gpu,
    relative_error,
    rescore_generated,
    run_engine,
    run_transformers,
    save_random_model,
)

MODELS = [*FAMILIES, "pretrained"]


def model_folder(name, parent):
    if name != "pretrained":
        return save_random_model(name, parent / name)
    if folder := os.environ.get("REINS_TEST_MODEL"):
        return Path(folder)
    files = ["config.json", "model.safetensors"]
    return Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODELS)
def test_float32_matches_transformers(name, device, build_dir, tmp_path):
    folder = model_folder(name, tmp_path)
    model = load(folder, device)
    job = make_job(folder, model, groups=SHORT_GROUPS if (name, device) == ("pretrained", "cpu") else LONG_GROUPS)
    result, expected = run_engine(job, build_dir, tmp_path), run_transformers(model, job)

    assert_matches(result, expected)
    assert result["scores"] == pytest.approx(expected["scores"], abs=1e-4)
    assert result["reference_scores"] == pytest.approx(expected["scores"], abs=1e-4)
    sampled, rescored = rescore_generated(model, job, result)
    assert sampled == pytest.approx(rescored, abs=1e-4)


@needs_gpu
@pytest.mark.parametrize("name", MODELS)
def test_bfloat16_errs_at_most_half_again_as_much_as_transformers(name, build_dir, tmp_path):
    folder = model_folder(name, tmp_path)
    exact, rounded = load(folder, "cuda"), load(folder, "cuda", torch.bfloat16)

    def trial(seed):
        job = make_job(folder, exact, seed=seed, precision="bfloat16")
        results = [run_engine(job, build_dir, tmp_path), run_transformers(rounded, job), run_transformers(exact, job)]
        sampled, rescored = rescore_generated(exact, job, results[0])
        return {key: [x["gradients"][key] for x in results] for key in results[0]["gradients"]} | {
            "scores": [x["scores"] for x in results],
            "sampled": [sampled, rescore_generated(rounded, job, results[0])[1], rescored],
        }

    # In a trained model one or two huge channels decide a norm weight's error, which then swings severalfold either way
    # from layer to layer. So there the layers are pooled too.
    pool_of = (lambda key: re.sub(r"\d+", "*", key)) if name == "pretrained" else str
    ratios = error_ratios(map(trial, BFLOAT16_SEEDS), pool_of)
    worst = max(ratios, key=ratios.get)
    print(f"{name}: log-probs {ratios['scores']:.2f}, sampled {ratios['sampled']:.2f}, {worst} {ratios[worst]:.2f}")
    assert ratios[worst] <= 1.5, worst


@pytest.mark.parametrize("sampling", [{"temperature": 0.7}, {"temperature": 1.2, "top_k": 40, "top_p": 0.8}], ids=str)
def test_both_sides_follow_the_sampling_settings(sampling, build_dir, tmp_path):
    folder = model_folder("qwen2", tmp_path)
    model = load(folder, "cpu")
    job = make_job(folder, model, sampling, {"kl_penalty": 0.5})
    result = run_engine(job, build_dir, tmp_path)

    assert_matches(result, run_transformers(model, job))
    sampled, rescored = rescore_generated(model, job, result)
    assert sampled == pytest.approx(rescored, abs=1e-4)


@pytest.mark.parametrize(("max_grad_norm", "decay_vectors"), [(0.1, True), (None, False)])
def test_updates_match_torch_adamw(max_grad_norm, decay_vectors, build_dir, tmp_path):
    folder = model_folder("qwen3", tmp_path)
    model = load(folder, "cpu")
    before = {name: parameter.detach().clone() for name, parameter in model.named_parameters()}
    rates = {"learning_rate": 1e-3, "weight_decay": 0.5}
    job = make_job(folder, model, steps=3, max_grad_norm=max_grad_norm, decay_vectors=decay_vectors, **rates)
    result = run_engine(job, build_dir, tmp_path)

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
