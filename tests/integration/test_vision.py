"""A tiny SmolVLM learns from pictures, resumes and exports. REINS_TEST_DEVICE=cuda moves the learning to a GPU."""

import json
import math
import os
import random
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from huggingface_hub import snapshot_download
from peft import PeftModel
from PIL import Image
from transformers import AutoModelForImageTextToText

from tests.parity.test_export import CLOSE, MOVED, load, logged
from tests.support.devices import DEVICE
from tests.support.digit_task import series
from tests.support.launches import read_lines
from tests.support.vision_task import (
    COLOURS,
    QUESTION,
    SMOLVLM,
    colour_recipe,
    draw_shape,
    encoded,
    load_processor,
    pictures_in,
    png_file,
    save_guesser,
)

# The format earns 0.2, and the right colour the rest.
BLIND_REWARD = 0.2 + 0.8 / len(COLOURS)
LORA = "policy.dtensor_cfg.lora_cfg={enabled:true,dim:4,alpha:8}"
FROZEN = "policy.freeze_vision_tower=true"
ON_CPU = "cluster.device=cpu"
SHORT = ("grpo={max_num_steps:3,num_prompts_per_step:4,val_at_start:false,val_at_end:false}", ON_CPU)
SHORT += ("policy.train_global_batch_size=32",)


@pytest.fixture(scope="module")
def guesser(tmp_path_factory):
    return save_guesser(tmp_path_factory.mktemp("colour-guesser"))


@pytest.fixture
def reins(launch, tmp_path):
    def start(command, recipe, *arguments, exit_status=0):
        (tmp_path / "recipe.yaml").write_text(json.dumps({"cluster": {"device": DEVICE}} | recipe))
        arguments = [argument if argument.startswith("--") else f"++{argument}" for argument in arguments]
        return launch(command, tmp_path / "recipe.yaml", *arguments).finish(exit_status)

    return start


@pytest.fixture
def recipe(guesser, tmp_path):
    return colour_recipe(tmp_path, guesser, "grpo")


def saving(folder):
    return f"checkpointing={{enabled:true,checkpoint_dir:{folder},save_period:2,keep_top_k:null,metric_name:null}}"


def test_grpo_learns_what_only_the_picture_tells(reins, recipe):
    before, after = series(reins("run", recipe), "validation/accuracy")
    assert before < BLIND_REWARD + 0.1
    assert after > 0.8


def test_the_same_job_learns_nothing_from_colourless_pictures(reins, guesser, tmp_path):
    job = reins("run", colour_recipe(tmp_path, guesser, "grpo", colourless=True))
    assert series(job, "validation/accuracy") == pytest.approx([BLIND_REWARD] * 2, abs=0.1)


def test_sft_learns_what_only_the_picture_tells(reins, guesser, tmp_path):
    job = reins("run", colour_recipe(tmp_path, guesser, "sft"), "data.add_generation_prompt=true")
    # Of a reply's two tokens, the colour costs a model that cannot see at least this.
    blind_loss = math.log(len(COLOURS)) / 2
    before, after = series(job, "validation/val_loss")
    assert before > blind_loss
    assert after < blind_loss / 4


@torch.no_grad()
def log_probs(model, processor, samples, pictures):
    found = []
    for sample in samples:
        ids, start = torch.tensor([sample["token_ids"]]), sample["prompt_length"]
        picture = pictures[int(sample["data_location"].rpartition(":")[2]) - 1]
        pixels = processor.image_processor([[picture]], return_tensors="pt")["pixel_values"]
        features = model.get_image_features(pixels).pooler_output.flatten(0, 1)
        embeddings = model.get_input_embeddings()(ids)
        embeddings[0, :start][ids[0, :start] == processor.image_token_id] = features
        logits = model(inputs_embeds=embeddings).logits[0, start - 1 : -1]
        found.append(logits.log_softmax(-1).gather(1, ids[0, start:, None])[:, 0])
    return torch.cat(found)


@pytest.mark.parametrize(
    "overrides",
    [
        ["cluster.gpus_per_node=3", "policy.generation.colocated={enabled:false,resources:{gpus_per_node:1}}"],
        [FROZEN, "policy.tokenizer.image.do_image_splitting=false"],
        [LORA, "policy.optimizer.kwargs.lr=0.01"],
    ],
    ids=["two-trainers-and-a-generator", "frozen-and-unsplit", "lora"],
)
def test_transformers_scores_an_export_as_the_job_sampled(overrides, reins, launch, recipe, guesser, tmp_path):
    job = reins("run", recipe, *SHORT, saving(tmp_path / "saved"), *overrides)
    samples = read_lines(job.log_folder / "train_data_step3.jsonl")[::3]
    expected, pictures = logged(samples, "generation_logprobs"), pictures_in(tmp_path / "train.parquet")

    def export(*options):
        return launch("export", tmp_path / "saved/step_2", "model", *options).finish().folder / "model"

    folder = export()
    model, base = (load(AutoModelForImageTextToText, source) for source in (folder, guesser))
    processor = load_processor(folder)
    torch.testing.assert_close(log_probs(model, processor, samples, pictures), expected, **CLOSE)
    assert (log_probs(base, processor, samples, pictures) - expected).abs().max() > MOVED

    def unchanged(part):
        return all(map(torch.equal, *(getattr(one.model, part).parameters() for one in (model, base))))

    assert unchanged("vision_model") == (FROZEN in overrides)
    assert not unchanged("connector")
    if LORA in overrides:
        adapted = PeftModel.from_pretrained(base, export("--adapter"))
        torch.testing.assert_close(log_probs(adapted, processor, samples, pictures), expected, **CLOSE)


def test_a_second_turn_still_sees_the_picture(reins, recipe, guesser, tmp_path):
    again = {"messages": [{"role": "user", "content": "<image>?"}]}
    (tmp_path / "twice.py").write_text(f"def step(turn):\n    return {{'reward': 1}} if turn['turn'] else {again}\n")
    recipe["env"] = {"twice": {"python": f"{tmp_path}/twice.py:step", "num_workers": 1}}
    recipe["data"]["default"] = {"env_name": "twice"}
    overrides = ("grpo={max_rollout_turns:2,max_num_steps:1}", "policy.max_total_sequence_length=64")
    samples = read_lines(reins("run", recipe, *SHORT, *overrides).log_folder / "train_data_step1.jsonl")[::3]

    model, processor = load(AutoModelForImageTextToText, guesser), load_processor(guesser)
    for sample in samples:
        assert "<|end|><|user|><image>?<|end|><|assistant|>" in processor.decode(sample["token_ids"])
        assert sample["token_ids"].count(processor.image_token_id) == 20
    expected = log_probs(model, processor, samples, pictures_in(tmp_path / "train.parquet"))
    drawn = logged(samples, "token_loss_mask").bool()
    torch.testing.assert_close(logged(samples, "generation_logprobs")[drawn], expected[drawn], **CLOSE)


def test_a_frozen_tower_resumes_and_stays_frozen(reins, launch, recipe, guesser, tmp_path):
    model = shutil.copytree(guesser, tmp_path / "base")
    arguments = ("run", recipe, *SHORT, saving(tmp_path / "saved"), f"policy.model_name={model}")
    unbroken = reins(*arguments, FROZEN)
    shutil.rmtree(tmp_path / "saved/step_3")

    refused = reins(*arguments, "checkpointing.allow_changes=true", exit_status=2)
    assert "policy.freeze_vision_tower: this was true for" in refused.stderr

    resumed = reins(*arguments, FROZEN)
    for name in ("train/loss", "train/grad_norm", "train/reward"):
        assert series(resumed, name)[-1] == series(unbroken, name)[-1]

    shutil.rmtree(model)
    assert "say where it is with --base" in launch("export", tmp_path / "saved", "model").finish(2).stderr
    launch("export", tmp_path / "saved", "model", "--base", guesser).finish()


def test_check_and_preview_show_what_images_cost(reins, recipe):
    text = reins("check", recipe, FROZEN, "--all-rows").stdout
    assert "and a frozen vision tower of 1" in text
    assert "All 256 training rows: up to 38 tokens, and 0 too long; the rest have 256 images, in 1280 tiles" in text
    text = reins("preview", recipe).stdout
    assert f"<global-img>[[4 image tokens]]<fake_token_around_image>{QUESTION}" in text


def test_lora_targets_are_checked_against_the_model(reins, recipe, tiny_llama):
    def check(targets, *overrides, **options):
        return reins(
            "check", recipe, LORA, f"policy.dtensor_cfg.lora_cfg.target_modules={targets}", *overrides, **options
        )

    # Rank 4 on a 32 x 64 matrix in the tower's one layer, and in each of the decoder's two.
    assert f"LoRA trains {3 * 4 * 96 / 1e6:.3g} million" in check("[fc1,'*.text_model.*.up_proj']").stdout
    assert "outside its frozen tower" in check("[q_proj,fc1]", FROZEN, exit_status=2).stderr
    assert '"fc1", which matches no' in check("[q_proj,fc1]", f"policy.model_name={tiny_llama}", exit_status=2).stderr


def test_what_would_hide_the_pictures_is_refused(reins, recipe, tiny_llama, tmp_path):
    def refusal(*overrides):
        return reins("check", recipe, *overrides, exit_status=2).stderr

    assert f"the row has an image, but {tiny_llama} reads only text" in refusal(f"policy.model_name={tiny_llama}")
    assert "The shortest has 38" in refusal("policy.max_total_sequence_length=30")
    (tmp_path / "chat.jinja").write_text("{{ messages[0].role }}")
    assert "must write <image> once for each image" in refusal(f"policy.tokenizer.chat_template={tmp_path}/chat.jinja")

    (tmp_path / "a.png").write_bytes(encoded(draw_shape(random.Random(0), "red")))
    (tmp_path / "rows.jsonl").write_text(
        16 * (json.dumps({"photo": "a.png", "input": "<image>?", "output": "1"}) + "\n")
    )
    own_rows = f"data.train={{dataset_name:ResponseDataset,data_path:{tmp_path}/rows.jsonl}}"
    assert "image_key" in refusal(own_rows)
    assert "have 16 images" in reins("check", recipe, own_rows, "data.train.image_key=photo").stdout
    assert "have 0 images" in reins("check", recipe, own_rows, "data.train.image_key=null").stdout


def test_damage_that_only_decoding_finds_stops_the_job_and_check_names_its_row(reins, recipe, tmp_path):
    rows = pq.read_table(tmp_path / "train.parquet").to_pylist()[:4]
    rows[2]["image"]["bytes"] = png_file(48, 32, 8, 2, 0, rows=bytes(100))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "train.parquet")
    assert "`reins check --all-rows` finds its row" in reins("run", recipe, *SHORT, exit_status=2).stderr
    refused = reins("check", recipe, *SHORT, "--all-rows", exit_status=2)
    assert "train.parquet:3: image 1 is a damaged PNG file" in refused.stderr


@pytest.mark.soak
def test_the_real_model_samples_from_a_real_picture_as_in_transformers(reins, public_data, tmp_path):
    folder = os.environ.get("REINS_TEST_VISION_MODEL") or snapshot_download(
        SMOLVLM, allow_patterns=["*.json", "model.safetensors"]
    )
    picture = min((public_data / "vision/images").iterdir())
    row = {"image": str(picture), "input": "Which colours do the shapes have?", "output": "3"}
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    recipe = {
        "eval": {},
        "generation": {
            "model_name": folder,
            "max_new_tokens": 16,
            "temperature": 1,
            "vllm_cfg": {"max_model_len": 256},
        },
        "tokenizer": {"image": {"longest_edge": 512}},
        "data": {"dataset_name": "ResponseDataset", "data_path": str(tmp_path / "rows.jsonl")},
    }
    samples = read_lines(reins("run", recipe, ON_CPU).log_folder / "val_data_step0.jsonl")

    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    processor = load_processor(Path(folder), size={"longest_edge": 512})
    expected = log_probs(model, processor, samples, [Image.open(picture)])
    torch.testing.assert_close(logged(samples, "generation_logprobs"), expected, **CLOSE)
