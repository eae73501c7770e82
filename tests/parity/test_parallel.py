"""Many ranks against one, which the other parity tests hold to transformers. CPU ranks use Gloo, and GPU ranks NCCL."""

import json

import pytest
import torch

from tests.parity.engine_jobs import (
    DEVICES,
    assert_matches,
    load,
    make_job,
    needs_gpu,
    read_tensors,
    relative_error,
    rescore_generated,
    run_engine,
    run_transformers,
    save_random_model,
)
from tests.parity.test_losses import PROJECTIONS, add_adapters

# Between them: biases, a tied head and norms of heads; more ranks than key-value heads, and fewer; queries that do not
# divide among the context ranks; and a vocabulary that divides by nothing.
MODELS = {
    "qwen2": {"num_attention_heads": 12, "num_key_value_heads": 2, "hidden_size": 192, "intermediate_size": 224},
    "qwen3": {"num_attention_heads": 12, "num_key_value_heads": 4, "head_dim": 16, "intermediate_size": 224},
}
CASES = {
    "sft": {"loss": {"kind": "sft"}},
    "dpo": {"loss": {"kind": "dpo", "sft_loss_weight": 0.3}},
    "grpo": {"sampling": {"temperature": 0.8}, "off_policy": True},
    "grpo-top-p": {"sampling": {"temperature": 0.8, "top_p": 0.9}},
    "gspo": {"loss": {"sequence_level_importance_ratios": True, "token_level_loss": False}, "off_policy": True},
    "ppo-value": {"loss": {"kind": "value", "cliprange": 0.5}},
    # Rounding moves tokens across a clip, where the gradient jumps, so bfloat16 is judged on these two.
    "grpo-on-policy": {"sampling": {"temperature": 0.8}},
    "unclipped-value": {"loss": {"kind": "value"}},
    "rm": {"loss": {"kind": "rm"}},
    "distillation": {"loss": {"kind": "distillation", "top_k": 8}},
}
# Where the eight samples are cut, by the number of replicas. One replica of three or four gets none.
CUTS = {1: [0, 8], 2: [0, 4, 8], 3: [0, 0, 6, 8], 4: [0, 2, 2, 4, 8]}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {
        (family, scalar): save_random_model(family, tmp_path_factory.mktemp(family), scalar, **changes)
        for family, changes in MODELS.items()
        for scalar in (False, True)
    }


@pytest.fixture
def job_of(models, tmp_path):
    def make(case, family, device="cpu", lora=None, **settings):
        scalar = CASES[case].get("loss", {}).get("kind") in ("value", "rm")
        model = load(models[family, scalar], "cpu", scalar_head=scalar)
        if lora:
            settings |= add_adapters(model, lora, tmp_path / "state")
        if case == "distillation":
            settings["teacher"] = str(models["qwen3", False])
        # Several micro-batches, and so more on some replicas than on others.
        settings = {"micro_batch_tokens": 200, "steps": 2, "learning_rate": 1e-3, "weight_decay": 0.1} | settings
        return make_job(models[family, scalar], model, **CASES[case], **settings) | {"device": device}

    return make


@pytest.fixture
def run(build_dir, tmp_path_factory):
    def on(job, layout=None, **settings):
        folder = tmp_path_factory.mktemp("ranks")
        if layout:
            settings |= {"layout": layout, "cuts": CUTS[layout[2]]}
        return run_engine(job | settings, build_dir, folder) | {"folder": folder}

    return on


def assert_same(many, one, tolerance=1e-4):
    for name in {"scores", "reference_scores"} & set(one):
        assert relative_error(many[name], one[name]) < tolerance
    for name in ("metrics", "evaluated", "grad_norms"):
        assert many[name] == pytest.approx(one[name], rel=10 * tolerance, abs=tolerance / 10), name
    for name in ("gradients", "weights"):
        assert many[name].keys() == one[name].keys()
    for name, gradient in one["gradients"].items():
        assert relative_error(many["gradients"][name], gradient) < tolerance, name


def tokens_of(result):
    return [response["tokens"] for response in result.get("generated", [])]


@pytest.mark.parametrize("case", ["sft", "dpo", "grpo", "ppo-value"])
def test_each_kind_of_parallelism_alone_and_all_together_on_a_recorded_rollout(case, job_of, run):
    rollout = job_of("sft", "qwen2", groups=[(1, [1]), (150, [1]), (17, [1]), (40, [1])], steps=0)
    responses = sorted((response["prompt"], response["tokens"]) for response in run(rollout)["generated"])
    samples = [(prompt, tokens[: 24 - 3 * i]) for i, (prompt, tokens) in enumerate(responses)]
    job = job_of(case, "qwen2", prompts=rollout["prompts"], samples=samples, micro_batch_tokens=100)
    one = run(job)
    for layout in ([1, 1, 3], [4, 1, 1], [1, 2, 1], [2, 2, 2]):
        many = run(job, layout)
        assert_same(many, one)
        assert tokens_of(many) == tokens_of(one)


@pytest.mark.parametrize(
    ("case", "family", "lora", "layout"),
    [
        ("grpo", "qwen2", None, [4, 2, 1]),
        ("dpo", "qwen2", None, [1, 2, 3]),
        ("grpo", "qwen3", None, [2, 3, 1]),
        ("grpo-top-p", "qwen3", None, [2, 2, 1]),
        ("gspo", "qwen3", None, [1, 2, 2]),
        ("grpo", "qwen2", [*PROJECTIONS, "lm_head"], [4, 1, 1]),
        ("dpo", "qwen3", PROJECTIONS, [2, 1, 2]),
        ("rm", "qwen3", PROJECTIONS, [2, 2, 1]),
        ("rm", "qwen2", None, [1, 1, 4]),
    ],
)
def test_other_losses_models_and_lora(case, family, lora, layout, job_of, run):
    job = job_of(case, family, lora=lora)
    assert_same(run(job, layout), run(job))


@pytest.mark.parametrize("before", [False, True], ids=["outputs", "inputs"])
def test_the_slices_of_a_lora_dropout_mask_are_independent(before, job_of, build_dir, tmp_path):
    """With a single row, an adapter's gradient is zero for exactly the inputs or outputs that were dropped."""
    job = job_of("sft", "qwen2", lora=["o_proj", "up_proj", "down_proj"], groups=[(1, [1])], steps=1, generate=False)
    job["lora"] |= {"dropout": 0.5, "dropout_before": before}
    job |= {"per_token": {}, "valid_tokens": 1, "layout": [2, 1, 1]}
    gradients = run_engine(job, build_dir, tmp_path)["gradients"]

    matrix, rank_dimension = ("lora_A", 0) if before else ("lora_B", 1)
    masks = {name: (gradient == 0).all(rank_dimension) for name, gradient in gradients.items() if matrix in name}
    assert len(masks) == 9
    for name, dropped in masks.items():
        first, second = dropped.chunk(2)
        assert 0.3 < (first == second).float().mean() < 0.7, name
    # Ranks that share a side, and drew different masks for it, would both drop only a quarter of it.
    assert torch.cat(list(masks.values())).float().mean().item() == pytest.approx(0.5, abs=0.05)


def test_a_teacher_has_a_layout_of_its_own(job_of, run):
    job = job_of("distillation", "qwen2")
    one = run(job)
    for student, teacher in (([2, 1, 2], [4, 1, 1]), ([2, 2, 1], [1, 1, 4]), ([1, 1, 4], [1, 2, 2])):
        assert_same(run(job, student, teacher_layout=teacher), one)


def test_many_ranks_match_transformers(job_of, run, models):
    job = job_of("grpo", "qwen3")
    assert_matches(run(job, [2, 2, 2]), run_transformers(load(models["qwen3", False], "cpu"), job))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("layout", "generators", "lora"), [([1, 1, 2], 2, None), ([2, 1, 1], 1, PROJECTIONS), ([2, 1, 1], 4, None)]
)
def test_separate_generators_hold_exactly_the_trainers_weights(layout, generators, lora, device, job_of, run, models):
    precision = "bfloat16" if device == "cuda" else "float32"
    job = job_of("grpo", "qwen2", device, lora, precision=precision, learning_rate=1e-2)
    result = run(job, layout, generators=generators)
    sent, received = ([read_tensors(result["folder"] / f"{end}{i}") for i in (0, 1)] for end in ("sent", "received"))
    for step in (0, 1):
        torch.testing.assert_close(received[step], sent[step], rtol=0, atol=0)
    rounded = {name: master.to(getattr(torch, precision)).float() for name, master in result["weights"].items()}
    torch.testing.assert_close(received[1], rounded, rtol=0, atol=0)
    assert not any(torch.equal(sent[0][name], sent[1][name]) for name in rounded if "proj.weight" in name or lora)

    if not lora:
        model = load(models["qwen2", False], "cpu")
        model.load_state_dict(received[1], strict=False)
        generated = {"generated": json.loads((result["folder"] / "mirrored.json").read_text())}
        assert relative_error(*rescore_generated(model, job, generated)) < (0.03 if device == "cuda" else 1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_state_from_four_ranks_loads_into_any_layout_unchanged(device, job_of, run):
    job = job_of("sft", "qwen2", device, with_optimizer=True)
    saved = run(job, [1, 1, 4])
    assert len(list(saved["folder"].glob("optimizer/mean/*.safetensors"))) >= 4
    for layout in (None, [2, 1, 2], [4, 1, 1]):
        loaded = run(job, layout, state=str(saved["folder"]), steps=0)
        torch.testing.assert_close(loaded["weights"], saved["weights"], rtol=0, atol=0)
        for part in ("optimizer/mean", "optimizer/variance"):
            again, first = (read_tensors(result["folder"] / part) for result in (loaded, saved))
            torch.testing.assert_close(again, first, rtol=0, atol=0)
        assert (loaded["folder"] / "progress.json").read_text() == '{"optimizer_steps":2}'


@needs_gpu
@pytest.mark.parametrize(
    ("case", "family", "layouts"),
    [
        ("grpo-on-policy", "qwen2", [[1, 1, 2], [2, 1, 1], [1, 2, 1], [4, 1, 1], [2, 2, 1]]),
        ("grpo-top-p", "qwen3", [[2, 1, 2]]),
        ("sft", "qwen3", [[1, 1, 4]]),
        ("dpo", "qwen2", [[1, 2, 2]]),
        ("unclipped-value", "qwen2", [[2, 1, 2]]),
    ],
)
def test_nccl_ranks_err_no_more_than_bfloat16_makes_one(case, family, layouts, job_of, run, models):
    job = job_of(case, family, "cuda")
    # Returns that scatter around the values give a gradient that nearly cancels, whose error is a matter of luck.
    job["per_token"]["return"] = [value + 1 for value in job["per_token"]["return"]]
    exact = run(job)
    assert_same(run(job, layouts[-1]), exact)
    one = run(job, precision="bfloat16")
    for layout in layouts:
        many = run(job, layout, precision="bfloat16")
        errors = [
            torch.tensor([relative_error(result["gradients"][name], true) for name, true in exact["gradients"].items()])
            for result in (many, one)
        ]
        print(case, layout, "gradient error", errors[0].mean().item(), "on one rank", errors[1].mean().item())
        assert errors[0].mean() < 1.5 * errors[1].mean()
        assert errors[0].max() < 2.5 * errors[1].max()
        if case == "grpo-on-policy":
            assert relative_error(*rescore_generated(load(models[family, False], "cpu"), job, many)) < 0.03
