"""SFT, DPO and reward-model runs against TRL's trainers, on the same rows in the same order."""

import json
import random

import pytest
import torch
from datasets import Dataset
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from trl import DPOConfig, DPOTrainer, RewardConfig, RewardTrainer, SFTConfig, SFTTrainer

STEPS, BATCH, HELD_OUT = 4, 6, 7
RATE, CLIP, BETA = 3e-3, 0.5, 0.3
# With the default epsilon, Adam turns a gradient's rounding error into a full-sized step.
ADAM_EPSILON = 1e-4
# Both sides are float32, and sum in different orders.
CLOSE = {"rel": 3e-4, "abs": 2e-5}


def make_rows(*sides):
    generator = random.Random(0)

    def say(role):
        return {"role": role, "content": "".join(generator.choices("ab c", k=generator.randint(1, 20)))}

    return [
        {"prompt": [say(role) for role in ["user", "assistant"] * (i % 3) + ["user"]]}
        | {side: [say("assistant")] for side in sides}
        for i in range(STEPS * BATCH + HELD_OUT)
    ]


@pytest.fixture
def run_reins(launch, tmp_path):
    def run(algorithm, model, rows, *overrides):
        data = {"shuffle": False, "add_generation_prompt": True}
        for name, part in {"train": rows[:-HELD_OUT], "validation": rows[-HELD_OUT:]}.items():
            (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in part))
            kind = "ResponseDataset" if algorithm == "sft" else "BinaryPreferenceDataset"
            data[name] = {"dataset_name": kind, "data_path": f"{name}.jsonl"}
        adam = {"lr": RATE, "betas": [0.9, 0.999], "eps": ADAM_EPSILON, "weight_decay": 0}
        recipe = {
            algorithm: {"val_at_start": False, "val_period": STEPS, "val_batches": -1, "val_global_batch_size": BATCH},
            "policy": {
                "model_name": str(model),
                "train_global_batch_size": BATCH,
                "max_total_sequence_length": 160,
                "micro_batch_tokens": 400,
                "max_grad_norm": CLIP,
                "optimizer": {"kwargs": adam},
            },
            "data": data,
            "cluster": {"device": "cpu"},
        }
        (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
        return launch("run", tmp_path / "recipe.yaml", *overrides).finish()

    return run


@pytest.fixture
def run_trl(tmp_path):
    def run(trainer_class, config_class, model, rows, **settings):
        config = config_class(
            tmp_path / "trl",
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            max_steps=STEPS,
            per_device_train_batch_size=BATCH,
            per_device_eval_batch_size=HELD_OUT,
            train_sampling_strategy="sequential",
            learning_rate=RATE,
            lr_scheduler_type="constant",
            adam_epsilon=ADAM_EPSILON,
            max_grad_norm=CLIP,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            **settings,
        )
        train, held_out = Dataset.from_list(rows[:-HELD_OUT]), Dataset.from_list(rows[-HELD_OUT:])
        trainer = trainer_class(str(model), args=config, train_dataset=train, eval_dataset=held_out)
        trainer.train()
        return trainer

    return run


def assert_same_run(ours, theirs, start_folder, validation_loss, also=None):
    """`also` maps our other metrics to TRL's, and to the factor between them."""
    names = {"loss": ("loss", 1), "grad_norm": ("grad_norm", 1)} | (also or {})
    for line, their_line in zip(ours.metrics, theirs.state.log_history[:STEPS], strict=True):
        for name, (their_name, factor) in names.items():
            assert line[f"train/{name}"] * factor == pytest.approx(their_line[their_name], **CLOSE), name
    assert ours.metrics[-1][validation_loss] == pytest.approx(theirs.evaluate()["eval_loss"], **CLOSE)
    start, end = (load_file(folder / "model.safetensors") for folder in (start_folder, ours.log_folder / "model"))
    assert end.keys() == start.keys()
    for name, weight in theirs.model.state_dict().items():
        assert torch.dist(end[name], weight) < CLOSE["rel"] * torch.dist(start[name], weight), name


def test_sft(run_reins, run_trl, tiny_llama):
    rows = make_rows("completion")
    chats = [{"messages": row["prompt"] + row["completion"]} for row in rows]
    ours = run_reins("sft", tiny_llama, chats, "++sft.only_unmask_final=true")
    assert_same_run(ours, run_trl(SFTTrainer, SFTConfig, tiny_llama, rows), tiny_llama, "validation/val_loss")


def test_dpo(run_reins, run_trl, tiny_llama):
    rows = make_rows("chosen", "rejected")
    ours = run_reins("dpo", tiny_llama, rows, f"++dpo.reference_policy_kl_penalty={BETA}")
    theirs = run_trl(DPOTrainer, DPOConfig, tiny_llama, rows, beta=BETA)
    rewards = {f"rewards_{side}_mean": (f"rewards/{side}", BETA) for side in ("chosen", "rejected")}
    assert_same_run(ours, theirs, tiny_llama, "validation-default/loss", rewards)


def test_reward_model(run_reins, run_trl, tiny_llama, tmp_path):
    # Transformers reads the score at the last token that is not padding, so padding must differ from EOS.
    tokenizer = AutoTokenizer.from_pretrained(tiny_llama, pad_token="<|system|>")
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(tiny_llama, num_labels=1)
    model.config.pad_token_id = tokenizer.pad_token_id
    folder = tmp_path / "start"
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    rows = make_rows("chosen", "rejected")

    ours, theirs = run_reins("rm", folder, rows), run_trl(RewardTrainer, RewardConfig, folder, rows)

    assert_same_run(ours, theirs, folder, "validation-default/loss", {"accuracy": ("accuracy", 1)})
