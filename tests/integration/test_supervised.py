"""SFT, DPO and reward models each learn on a tiny model, with and without LoRA.

With REINS_TEST_DEVICE=cuda, the same jobs run on a GPU in bfloat16.
"""

import json
import math
import random

import pytest

from tests.support.devices import DEVICE
from tests.support.paths import CONFIGS

HELD_OUT = 37
LORA = ("++policy.dtensor_cfg.lora_cfg={enabled:true,dim:8,alpha:16,match_all_linear:true}",)
WITH_AND_WITHOUT_LORA = pytest.mark.parametrize("lora", [(), LORA], ids=["full", "lora"])


def write_recipe(folder, model, algorithm, long_rows=0):
    """The right reply is the question's digit, so one that ignores the question is right half of the time."""
    generator = random.Random(0)
    rows = []
    for i in range(512 + HELD_OUT):
        right, wrong = generator.sample("37", 2)
        question = "".join(generator.choices("abc", k=99 if i < long_rows else generator.randint(1, 4))) + right
        rows.append({"input": question, "output": right, "prompt": question, "chosen": right, "rejected": wrong})
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    kind = "ResponseDataset" if algorithm == "sft" else "BinaryPreferenceDataset"
    recipe = {
        algorithm: {
            "max_num_steps": 60,
            "max_num_epochs": 9,
            "val_at_start": True,
            "val_period": 60,
            "val_batches": -1,
        },
        "policy": {
            "model_name": str(model),
            "train_global_batch_size": 16,
            "max_total_sequence_length": 64,
            "optimizer": {"kwargs": {"lr": 2e-3}},
        },
        "data": {"train": {"dataset_name": kind, "data_path": "rows.jsonl", "split_validation_size": HELD_OUT}},
        "checkpointing": {"save_period": 1000},
        "cluster": {"device": DEVICE},
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    return folder / "recipe.yaml"


@WITH_AND_WITHOUT_LORA
def test_sft_learns(launch, tiny_llama, tmp_path, lora):
    first, *_, last = launch("run", write_recipe(tmp_path, tiny_llama, "sft"), *lora).finish().metrics

    assert first["validation/val_loss"] > 5
    # Guessing the digit, one of a reply's three tokens, would leave log(2) / 3.
    assert last["validation/val_loss"] < math.log(2) / 6
    assert last["validation/num_valid_samples"] == HELD_OUT


@WITH_AND_WITHOUT_LORA
@pytest.mark.parametrize("algorithm", ["dpo", "rm"])
def test_preferences_are_learnt(launch, tiny_llama, tmp_path, algorithm, lora):
    beta = ["++dpo.reference_policy_kl_penalty=0.5"] if algorithm == "dpo" else []
    first, *_, last = launch("run", write_recipe(tmp_path, tiny_llama, algorithm), *lora, *beta).finish().metrics

    assert first["validation-default/loss"] == pytest.approx(math.log(2), abs=0.01 if algorithm == "dpo" else 0.2)
    assert last["validation-default/loss"] < 0.2
    assert last["validation-default/accuracy"] > 0.9
    assert last["validation-default/rewards_chosen_mean"] > last["validation-default/rewards_rejected_mean"] + 1
    assert last["validation-default/num_valid_samples"] == HELD_OUT


@pytest.mark.parametrize("algorithm", ["sft", "dpo", "rm"])
def test_overlong_rows_are_counted_and_leave_the_loss_finite(launch, tiny_llama, tmp_path, algorithm):
    recipe = write_recipe(tmp_path, tiny_llama, algorithm, long_rows=20)
    schedule = f"++{algorithm}={{max_num_steps:2,val_at_start:false,val_period:0}}"

    run = launch("run", recipe, schedule, "++data.shuffle=false", "data.train.split_validation_size=0").finish()

    all_masked, some_masked = run.metrics
    assert [all_masked[f"train/{name}"] for name in ("num_overlong_samples", "loss", "grad_norm")] == [16, 0, 0]
    assert [some_masked[f"train/{name}"] for name in ("num_overlong_samples", "num_valid_samples")] == [4, 12]
    assert 0 < some_masked["train/grad_norm"] < math.inf
    assert "rows.jsonl:1 has 105 tokens" in run.stdout + run.stderr
    assert "all would be masked" in launch("run", recipe, "++data.max_input_seq_length=4").finish(2).stderr


@pytest.mark.parametrize("name", ["sft", "sft-lora", "dpo", "rm"])
def test_our_recipes_run(launch, tiny_llama, name):
    model = f"policy={{model_name:{tiny_llama},max_total_sequence_length:64}}"
    overrides = (model, f"{name.partition('-')[0]}.max_num_steps=2")

    run = launch("run", CONFIGS / f"{name}.yaml", *overrides, f"++cluster.device={DEVICE}").finish()

    assert run.metrics[-1]["train/num_overlong_samples"] == 0
    assert (run.folder / "results" / name / "step_2").is_dir()
