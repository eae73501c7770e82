"""Transformers and PEFT load each kind of export, and score as the job that wrote it did."""

import json
import shutil

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from tests.support.launches import read_lines
from tests.support.tiny_models import byte_tokenizer

# Float32 on both sides, summed in different orders. Each test also shows that training moved the scores far more.
CLOSE = {"atol": 2e-4, "rtol": 0}
MOVED = 0.01
OPTIMIZER = {"name": "torch.optim.AdamW", "kwargs": {"lr": 0.01}}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """A Qwen2, for its biases, with tied embeddings, stored in bfloat16, whose pad token is its EOS."""
    folder = tmp_path_factory.mktemp("base")
    tokenizer = byte_tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 64, "intermediate_size": 80, "num_hidden_layers": 2, "num_attention_heads": 1}
    config = AutoConfig.for_model(
        "qwen2", vocab_size=len(tokenizer), num_key_value_heads=1, tie_word_embeddings=True, **sizes
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(folder)
    return folder


def with_lora(section, **settings):
    section["dtensor_cfg"] = {"enabled": True, "lora_cfg": {"enabled": True, "dim": 4, "alpha": 6, **settings}}


@pytest.fixture
def train(launch, tmp_path):
    def run(recipe):
        recipe["checkpointing"] = {"checkpoint_dir": str(tmp_path / "saved"), "save_period": 1, "keep_top_k": None}
        (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
        return launch("run", tmp_path / "recipe.yaml").finish()

    return run


@pytest.fixture
def export(launch, tmp_path):
    def run(checkpoint, *options):
        return launch("export", tmp_path / checkpoint, "model", *options).finish().folder / "model"

    return run


@pytest.fixture
def rollout_recipe(tiny_recipe, base):
    recipe = json.loads(tiny_recipe.read_text())
    recipe["policy"] |= {"model_name": str(base), "optimizer": OPTIMIZER}
    return recipe


def load(kind, folder, **settings):
    model, found = kind.from_pretrained(folder, output_loading_info=True, **settings)
    assert not any(found.values()), found
    return model


def load_adapter(kind, folder):
    source = json.loads((folder / "adapter_config.json").read_text())["base_model_name_or_path"]
    model = kind.from_pretrained(source, config=AutoConfig.from_pretrained(folder / "base"), dtype=torch.float32)
    return PeftModel.from_pretrained(model, folder)


def logged(samples, field):
    return torch.tensor([value for sample in samples for value in sample[field][sample["prompt_length"] :]])


@torch.no_grad()
def per_token(samples, score):
    """score(ids) gives a value for each id after the first."""
    return torch.cat([score(torch.tensor([row["token_ids"]]))[row["prompt_length"] - 1 :] for row in samples])


def log_probs(model, samples):
    return per_token(samples, lambda ids: model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0])


def test_ppo_exports_its_policy_and_its_value_model(train, export, rollout_recipe, base):
    rollout_recipe["ppo"] = rollout_recipe.pop("grpo") | {"ppo_epochs": 1}
    rollout_recipe["value"] = {"model_name": str(base), "optimizer": OPTIMIZER}
    samples = read_lines(train(rollout_recipe).log_folder / "train_data_step3.jsonl")
    expected = logged(samples, "generation_logprobs")

    policy = load(AutoModelForCausalLM, export("saved/step_2"))
    assert policy.dtype == torch.float32
    assert policy.lm_head.weight is policy.model.embed_tokens.weight
    torch.testing.assert_close(log_probs(policy, samples), expected, **CLOSE)
    assert (log_probs(load(AutoModelForCausalLM, base, dtype=torch.float32), samples) - expected).abs().max() > MOVED

    critic = load(AutoModelForSequenceClassification, export("saved/step_2", "--value"))
    values = per_token(samples, lambda ids: critic.score(critic.model(ids).last_hidden_state)[0, :-1, 0])
    torch.testing.assert_close(values, logged(samples, "values"), **CLOSE)
    assert values.max() - values.min() > MOVED

    for name, dtype in (("bfloat16", torch.bfloat16), ("Float16", torch.float16)):
        rounded = load(AutoModelForCausalLM, export("saved/step_2", "--dtype", name))
        wanted = {key: tensor.to(dtype) for key, tensor in policy.state_dict().items()}
        torch.testing.assert_close(rounded.state_dict(), wanted, atol=0, rtol=0)


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
@pytest.mark.parametrize("targets", [[], ["lm_head", "*.1.*.k_proj", "up_proj"]], ids=["projections", "head"])
def test_lora_exports_merged_and_alone(train, export, rollout_recipe, base, targets):
    with_lora(rollout_recipe["policy"], target_modules=targets)
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16, "rope_theta": 100.0}
    rollout_recipe["policy"]["hf_config_overrides"] = {"rope_parameters": yarn, "max_position_embeddings": 64}
    samples = read_lines(train(rollout_recipe).log_folder / "train_data_step3.jsonl")
    expected = logged(samples, "generation_logprobs")

    merged = load(AutoModelForCausalLM, export("saved/step_2"))
    assert merged.config.tie_word_embeddings == (not targets)
    torch.testing.assert_close(log_probs(merged, samples), expected, **CLOSE)

    adapted = load_adapter(AutoModelForCausalLM, export("saved/step_2", "--adapter"))
    torch.testing.assert_close(log_probs(adapted, samples), expected, **CLOSE)
    with adapted.disable_adapter():
        assert (log_probs(adapted, samples) - expected).abs().max() > MOVED


@pytest.fixture
def reward_recipe(tmp_path, base):
    pairs = [{"prompt": "Go" * n, "chosen": "yes", "rejected": "no" * n} for n in range(1, 5)]
    (tmp_path / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    data = {"dataset_name": "BinaryPreferenceDataset", "data_path": str(tmp_path / "pairs.jsonl")}
    return {
        "rm": {"max_num_epochs": 2, "val_at_end": True, "val_global_batch_size": 4},
        "policy": {"model_name": str(base), "train_global_batch_size": 4, "optimizer": OPTIMIZER},
        "data": {"train": data, "validation": data},
        "cluster": {"device": "cpu"},
    }


@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
def test_a_reward_model_scores_a_padded_batch_as_it_was_validated(train, export, reward_recipe, tmp_path, lora):
    if lora:
        with_lora(reward_recipe["policy"])
    last = train(reward_recipe).metrics[-1]
    folder = export("saved")
    models = [load(AutoModelForSequenceClassification, folder)]
    if lora:
        models.append(load_adapter(AutoModelForSequenceClassification, export("saved", "--adapter")))

    tokenizer = AutoTokenizer.from_pretrained(folder)
    for side in ("chosen", "rejected"):
        chats = [
            [{"role": "user", "content": pair["prompt"]}, {"role": "assistant", "content": pair[side]}]
            for pair in read_lines(tmp_path / "pairs.jsonl")
        ]
        batch = tokenizer.apply_chat_template(chats, padding=True, return_tensors="pt", return_dict=True)
        for model in models:
            score = model(**batch).logits.mean().item()
            assert score == pytest.approx(last[f"validation-default/rewards_{side}_mean"], abs=CLOSE["atol"])
    assert last["validation-default/rewards_chosen_mean"] > last["validation-default/rewards_rejected_mean"] + MOVED

    # An export is a model that training can start from.
    shutil.rmtree(tmp_path / "saved")
    reward_recipe["policy"]["model_name"] = str(folder)
    reward_recipe["rm"] |= {"max_num_epochs": 1, "val_at_start": True}
    first = train(reward_recipe).metrics[0]
    assert first["validation-default/loss"] == pytest.approx(last["validation-default/loss"], abs=CLOSE["atol"])


def test_a_damaged_checkpoint_is_never_exported(train, export, launch, reward_recipe, tmp_path):
    train(reward_recipe)
    weights = tmp_path / "saved/step_2/policy/weights/model.safetensors"
    content = bytearray(weights.read_bytes())
    content[-1] ^= 1
    weights.write_bytes(content)

    refused = launch("export", tmp_path / "saved/step_2", "model").finish(2)
    assert "weights/model.safetensors" in refused.stderr
    assert not list(refused.folder.glob("model*"))

    passed_over = launch("export", tmp_path / "saved", "model").finish()
    assert "step_2" in passed_over.stderr
    torch.testing.assert_close(
        load_file(passed_over.folder / "model/model.safetensors"),
        load_file(tmp_path / "saved/step_1/policy/weights/model.safetensors"),
        atol=0,
        rtol=0,
    )

    for arguments, advice in (
        ((tmp_path / "saved/step_1", tmp_path), "not an empty folder"),
        ((tmp_path, "model"), "holds no checkpoint"),
        ((tmp_path / "saved", "model", "--dtype", "int8"), "use bfloat16"),
        ((tmp_path / "saved", "model", "--value"), "no value model"),
    ):
        assert advice in launch("export", *arguments).finish(2).stderr
