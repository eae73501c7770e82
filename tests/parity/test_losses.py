"""Every loss against a plain PyTorch version, in value, metrics and gradient; and LoRA against PEFT."""

import pytest
import torch
from peft import LoraConfig, inject_adapter_in_model
from safetensors.torch import save_file

from tests.parity.engine_jobs import (
    BFLOAT16_SEEDS,
    DEVICES,
    assert_matches,
    error_ratios,
    load,
    make_job,
    needs_gpu,
    rescore_generated,
    run_engine,
    run_transformers,
    save_random_model,
    trained_parameters,
)

CORRECTED = {"use_importance_sampling_correction": True}
GSPO = {"sequence_level_importance_ratios": True, "token_level_loss": False}
LOSSES = {
    "dapo": {"ratio_clip_max": 0.28, "ratio_clip_c": 1.5, "kl_penalty": 0},
    "sequence-mean": {"token_level_loss": False} | CORRECTED,
    "k1": {"kl_penalty": 1, "kl_estimator": 1, "kl_input_clamp": 0.4, "kl_output_clamp": None},
    "k2": {"kl_penalty": 1, "kl_estimator": 2, "kl_input_clamp": None, "kl_output_clamp": 0.1},
    "on-policy-kl": {"kl_penalty": 1, "use_on_policy_kl_approximation": True},
    "forced-on-policy": {"force_on_policy_ratio": True} | CORRECTED,
    "reinforce": {"disable_ppo_ratio": True},
    "gspo": GSPO | {"ratio_clip_min": 0.03, "ratio_clip_max": 0.03},
    "gspo-tis": GSPO | CORRECTED | {"truncation": "tis", "truncation_max": 2.0},
    "cispo": {"use_cispo": True},
    "tis": CORRECTED | {"truncation": "tis", "truncation_min": 0.7, "truncation_max": 1.5},
    "icepop": CORRECTED | {"truncation": "icepop", "truncation_min": 0.5, "truncation_max": 2.0},
    "seq-mask-tis": CORRECTED | {"truncation": "seq-mask-tis", "truncation_min": 0.9, "truncation_max": 1.1},
    "positive-nll": {"positive_example_nll_weight": 0.3},
    "value": {"kind": "value"},
    "clipped-value": {"kind": "value", "scale": 0.4, "cliprange": 0.2},
    "sft": {"kind": "sft"},
    "rm": {"kind": "rm"},
    "dpo": {"kind": "dpo", "sft_loss_weight": 0.01, "preference_loss_weight": 0.7},
    "averaged-dpo": {"kind": "dpo", "beta": 2.0, "preference_average_log_probs": True},
    "averaged-dpo-sft": {"kind": "dpo", "sft_loss_weight": 1.0, "sft_average_log_probs": True},
    "forward-kl": {"kind": "distillation", "forward_kl_weight": 1.0},
    "reverse-kl": {"kind": "distillation", "forward_kl_weight": 0.0, "zero_outside_topk": True},
    "mixed-kl": {"kind": "distillation", "forward_kl_weight": 0.3},
    "mixed-kl-whole": {"kind": "distillation", "forward_kl_weight": 0.99, "zero_outside_topk": True},
}
# The value loss is unclipped here, since rounding moves tokens across the clip, where the gradient jumps.
ONE_OF_EACH_KIND = ["gspo", "value", "sft", "rm", "dpo", "mixed-kl-whole"]
PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {
        "language": save_random_model("qwen2", tmp_path_factory.mktemp("language")),
        "scalar": save_random_model("qwen3", tmp_path_factory.mktemp("scalar"), scalar_head=True),
        "teacher": save_random_model("llama3", tmp_path_factory.mktemp("teacher")),
    }


def add_adapters(model, modules, folder):
    """Gives the model random adapters, and returns the job settings that give the engine the same."""
    inject_adapter_in_model(LoraConfig(r=5, lora_alpha=7, target_modules=modules), model)
    if hasattr(model, "score"):
        model.score.requires_grad_(True)
    generator = torch.Generator().manual_seed(1)
    weights = {}
    for name, parameter in trained_parameters(model).items():
        weights[name] = (torch.randn(parameter.shape, generator=generator) * 0.08).bfloat16().float()
        parameter.data.copy_(weights[name])
    (folder / "weights").mkdir(parents=True, exist_ok=True)
    save_file(weights, folder / "weights/model.safetensors")
    return {"lora": {"rank": 5, "alpha": 7, "target_modules": modules}, "state": str(folder)}


def prepare(name, folders, device, state, lora=None, dtype=torch.float32, seed=1):
    """The model, the job, and any other model that the loss needs."""
    loss = LOSSES[name]
    scalar = loss.get("kind") in ("value", "rm")
    folder = folders["scalar" if scalar else "language"]
    model = load(folder, device, dtype, scalar)
    settings, others = add_adapters(model, lora, state) if lora else {}, {}
    if loss.get("kind") == "distillation":
        settings |= {"teacher": str(folders["teacher"]), "teacher_temperature": 0.5, "sampling": {"temperature": 0.9}}
        others["teacher"] = load(folders["teacher"], device, dtype)
    return model, make_job(folder, model, loss=loss, off_policy=True, seed=seed, **settings), others


@pytest.mark.parametrize("name", LOSSES)
def test_loss(name, folders, build_dir, tmp_path):
    model, job, others = prepare(name, folders, "cpu", tmp_path)
    assert_matches(run_engine(job, build_dir, tmp_path), run_transformers(model, job, **others))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ONE_OF_EACH_KIND)
def test_loss_with_lora_in_the_smallest_micro_batches(name, device, folders, build_dir, tmp_path):
    model, job, others = prepare(name, folders, device, tmp_path / "state", PROJECTIONS)
    result = run_engine(job | {"micro_batch_tokens": 1}, build_dir, tmp_path)
    assert_matches(result, run_transformers(model, job, **others))


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
def test_lora_on_some_modules_and_a_tied_head(folders, build_dir, tmp_path):
    model, job, _ = prepare("dapo", folders, "cpu", tmp_path / "state", ["v_proj", "up_proj", "lm_head"])
    result = run_engine(job, build_dir, tmp_path)

    assert_matches(result, run_transformers(model, job))
    sampled, rescored = rescore_generated(model, job, result)
    assert sampled == pytest.approx(rescored, abs=1e-4)
    base = run_transformers(load(folders["language"], "cpu"), job)
    assert result["reference_scores"] == pytest.approx(base["scores"], abs=1e-4)


@needs_gpu
@pytest.mark.parametrize("lora", [None, PROJECTIONS], ids=["whole", "lora"])
@pytest.mark.parametrize("name", ONE_OF_EACH_KIND)
def test_bfloat16_gradient_is_as_near_as_transformers(name, lora, folders, build_dir, tmp_path):
    def trial(seed):
        exact, job, others = prepare(name, folders, "cuda", tmp_path / "state", lora, seed=seed)
        rounded, _, rounded_others = prepare(name, folders, "cuda", tmp_path / "state", lora, torch.bfloat16)
        results = [
            run_engine(job | {"precision": "bfloat16"}, build_dir, tmp_path),
            run_transformers(rounded, job, **rounded_others),
            run_transformers(exact, job, **others),
        ]
        return {"gradient": [torch.cat([x.flatten() for _, x in sorted(r["gradients"].items())]) for r in results]}

    ratio = error_ratios(map(trial, BFLOAT16_SEEDS))["gradient"]
    print(f"{name}: {ratio:.2f} times transformers' error")
    assert ratio <= 1.5
