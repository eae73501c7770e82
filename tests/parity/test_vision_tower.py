"""SmolVLM's tower, connector and decoder against transformers: log-probs, sampling and gradients."""

import json
import os
import random
import re
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image

from tests.parity.engine_jobs import (
    BFLOAT16_SEEDS,
    DEVICES,
    assert_matches,
    error_ratios,
    make_job,
    needs_gpu,
    read_tensors,
    rescore_generated,
    run_engine,
    run_transformers,
)
from tests.parity.test_losses import add_adapters
from tests.parity.test_parallel import assert_same, tokens_of

IMAGE = 300
TWIN = 299  # It has the image token's embedding, so it stands in where that is an ordinary token.
# Four patches across: in bfloat16, transformers finds the right positions only for a power of two.
TILE, TOKENS_PER_TILE = 18, 4
ADAPTED = ["q_proj", "v_proj", "out_proj", "fc1", "fc2", "down_proj", "modality_projection.proj"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """As in the 2.2B model, a tile has pixels that no patch covers, and the head size is no power of two."""
    torch.manual_seed(0)
    text = {"model_type": "llama", "vocab_size": 301, "hidden_size": 128, "intermediate_size": 192}
    text |= {"num_hidden_layers": 2, "num_attention_heads": 8, "num_key_value_heads": 4, "pad_token_id": None}
    vision = {"hidden_size": 48, "intermediate_size": 88, "num_hidden_layers": 2, "num_attention_heads": 2}
    vision |= {"image_size": TILE, "patch_size": 4}
    config = transformers.SmolVLMConfig(
        text_config=text, vision_config=vision, image_token_id=IMAGE, scale_factor=2, pad_token_id=None
    )
    model = transformers.AutoModelForImageTextToText.from_config(config)
    for key, parameter in model.named_parameters():
        parameter.data.normal_(float("norm" in key and "weight" in key), 0.1 if parameter.dim() > 1 else 0.2)
    embeddings = model.get_input_embeddings().weight.data
    embeddings[TWIN] = embeddings[IMAGE]
    folder = tmp_path_factory.mktemp("tiny-vlm")
    model.bfloat16().save_pretrained(folder)
    return folder


class Scenes:
    """Prompts, and the uint8 tiles [tiles, side, side, 3] of each one's images."""

    def __init__(self, folder):
        self.folder, self.prompts, self.tiles = folder, [], []

    def add(self, prompt, tiles):
        self.prompts.append(prompt)
        self.tiles.append(tiles)

    def for_engine(self):
        def write(name, tiles):
            (self.folder / name).write_bytes(tiles.contiguous().numpy().tobytes())
            return {"file": str(self.folder / name), "tiles": len(tiles)}

        return [[write(f"tiles{i}-{j}", x) for j, x in enumerate(images)] for i, images in enumerate(self.tiles)]

    def load(self, folder, device, dtype=torch.float32):
        """A model that finds a sequence's images by its prompt."""
        model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=dtype).to(device)
        config = model.config
        per_tile = (config.vision_config.image_size // config.vision_config.patch_size // config.scale_factor) ** 2

        def show_images(_, arguments, keywords):
            (ids,) = arguments
            (images,) = [x for p, x in zip(self.prompts, self.tiles, strict=True) if ids[0, : len(p)].tolist() == p]
            marks = ids == config.image_token_id
            ids = ids.masked_fill(marks & (marks.cumsum(1) > per_tile * sum(map(len, images))), TWIN)
            if images:
                pixels = (torch.cat(images).permute(0, 3, 1, 2) / 255 - 0.5) / 0.5
                keywords["pixel_values"] = pixels[None].to(device, dtype)
            return (ids,), keywords

        model.register_forward_pre_hook(show_images, with_kwargs=True)
        return model


def tiny_scenes(folder, seed=1):
    """One image of many tiles, none, two, and one that comes after the first reply, as in a supervised chat."""
    rng, scenes = random.Random(seed), Scenes(folder)
    torch.manual_seed(seed)

    def text(count):
        return [rng.randrange(TWIN) for _ in range(count)]

    def marks(tiles):
        return [token for _ in range(tiles) for token in text(1) + [IMAGE] * TOKENS_PER_TILE] + text(3)

    def image(tiles):
        return torch.randint(256, (tiles, TILE, TILE, 3), dtype=torch.uint8)

    scenes.add(marks(7), [image(7)])
    scenes.add(text(11), [])
    scenes.add(marks(1) + marks(2), [image(1), image(2)])
    samples = [(i, text(n)) for i, lengths in enumerate([[5, 60, 1, 40], [9, 2], [33, 17]]) for n in lengths]
    return scenes, samples, marks


def job_for(folder, model, scenes, samples, **settings):
    return make_job(folder, model, groups=[], prompts=scenes.prompts, samples=samples, **settings) | {
        "images": scenes.for_engine()
    }


def without_key_biases(result):
    """Softmax ignores them, so their gradient is rounding noise in any program."""
    for name in [name for name in result["gradients"] if name.endswith("k_proj.bias")]:
        queries = result["gradients"][name.replace("k_proj", "q_proj")]
        assert result["gradients"].pop(name).norm() < 0.1 * queries.norm()
    return result


def check_against_transformers(model, job, build_dir, folder):
    result = without_key_biases(run_engine(job, build_dir, folder))
    assert_matches(result, without_key_biases(run_transformers(model, job)))
    sampled, rescored = rescore_generated(model, job, result)
    assert sampled == pytest.approx(rescored, abs=2e-4)
    return result


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("frozen", "lora", "micro_batch_tokens"), [(False, False, 2000), (False, True, 120), (True, False, 120)]
)
def test_float32_matches_transformers(frozen, lora, micro_batch_tokens, device, tiny, build_dir, tmp_path):
    """The small micro-batch splits a group over several forests, and an image over several passes of the tower."""
    scenes, samples, _ = tiny_scenes(tmp_path)
    model = scenes.load(tiny, device)
    model.model.vision_model.requires_grad_(not frozen)
    settings = add_adapters(model, ADAPTED, tmp_path / "state") if lora else {}
    settings |= {"freeze_vision_tower": frozen, "micro_batch_tokens": micro_batch_tokens}
    result = check_against_transformers(model, job_for(tiny, model, scenes, samples, **settings), build_dir, tmp_path)

    assert any("vision_model" in name for name in result["weights"]) != frozen
    if not lora:
        assert result["reference_scores"] == pytest.approx(result["scores"], abs=1e-5)


def test_images_may_follow_the_prompt_and_further_image_tokens_are_ordinary(tiny, build_dir, tmp_path):
    scenes, _, marks = tiny_scenes(tmp_path)
    scenes.prompts[2] = marks(1)
    samples = [(2, marks(2) + [IMAGE, 5]), (2, [7, *marks(2)])]
    model = scenes.load(tiny, "cpu")
    job = job_for(tiny, model, scenes, samples, loss={"kind": "sft"}, generate=False)
    result, expected = (
        without_key_biases(x) for x in (run_engine(job, build_dir, tmp_path), run_transformers(model, job))
    )

    embedding = expected["gradients"]["model.text_model.embed_tokens.weight"]
    embedding[[IMAGE, TWIN]] = embedding[[TWIN, IMAGE]]
    assert_matches(result, expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("layout", "lora", "frozen"),
    [([2, 2, 2], False, False), ([4, 1, 1], False, False), ([2, 1, 1], True, False), ([1, 1, 2], False, True)],
    ids=["split-tower", "whole-tower", "lora", "frozen"],
)
def test_many_ranks_match_one_and_feed_a_generator(layout, lora, frozen, device, tiny, build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    scenes, samples, _ = tiny_scenes(folder)
    model = scenes.load(tiny, "cpu")
    settings = add_adapters(model, ADAPTED, folder / "state") if lora else {}
    job = job_for(tiny, model, scenes, samples, micro_batch_tokens=100, freeze_vision_tower=frozen, **settings)
    job["device"] = device
    one = without_key_biases(run_engine(job, build_dir, folder))
    folder = tmp_path_factory.mktemp("many")
    spread = {"layout": layout, "cuts": [[0, 8], [0, 5, 8]][layout[2] - 1], "generators": 1}
    many = without_key_biases(run_engine(job | spread, build_dir, folder))

    assert_same(many, one)
    assert (
        tokens_of(many) == tokens_of(one) == [x["tokens"] for x in json.loads((folder / "mirrored.json").read_text())]
    )
    sent, received = read_tensors(folder / "sent0"), read_tensors(folder / "received0")
    assert all(torch.equal(received[name], tensor) for name, tensor in sent.items())


@pytest.fixture(scope="module")
def pretrained():
    if folder := os.environ.get("REINS_TEST_VISION_MODEL"):
        return Path(folder)
    files = ["*.json", "model.safetensors"]
    return Path(snapshot_download("HuggingFaceTB/SmolVLM2-256M-Video-Instruct", allow_patterns=files))


def real_scenes(pretrained, public_data, folder, first, count):
    """Statements about NLVR's pictures, as transformers' own processor cuts and tokenises them."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(pretrained)
    cutter = transformers.SmolVLMImageProcessorPil.from_pretrained(pretrained)
    expand = transformers.models.smolvlm.processing_smolvlm.get_image_prompt_string
    rows = [json.loads(line) for line in (public_data / "vision/nlvr_dev.jsonl").read_text().splitlines()]
    scenes = Scenes(folder)
    for row in rows[first : first + count]:
        picture = Image.open(public_data / f"vision/images/dev-{row['identifier']}-0.png")
        cut = cutter([[picture]], do_rescale=False, do_normalize=False, return_row_col_info=True, return_tensors="pt")
        grid = [int(cut[name][0][0]) for name in ("rows", "cols")]
        marks = expand(*grid, 64, "<fake_token_around_image>", "<image>", "<global-img>")
        text = f"<|im_start|>User:{marks}True or false? {row['sentence']}<end_of_utterance>\nAssistant:"
        tiles = cut["pixel_values"][0].permute(0, 2, 3, 1).to(torch.uint8)
        scenes.add(tokenizer.encode(text, add_special_tokens=False), [tiles])
    replies = [" True. The boxes hold yellow, blue and black shapes.<end_of_utterance>", " I count three boxes."]
    return scenes, [(i, tokenizer.encode(x, add_special_tokens=False)) for i in range(count) for x in replies]


@pytest.mark.parametrize(
    ("device", "first", "count"),
    [
        pytest.param("cpu", 0, 1, marks=pytest.mark.soak),
        *(pytest.param("cuda", first, 12, marks=needs_gpu) for first in range(0, 48, 12)),
    ],
)
def test_real_weights_match_transformers_on_real_pictures(
    device, first, count, pretrained, public_data, build_dir, tmp_path
):
    scenes, samples = real_scenes(pretrained, public_data, tmp_path, first, count)
    model = scenes.load(pretrained, device).train()
    model.gradient_checkpointing_enable()  # It runs the tower for every sample, which would fill a GPU.
    job = job_for(pretrained, model, scenes, samples, max_sequence_length=512)
    check_against_transformers(model, job, build_dir, tmp_path)


@needs_gpu
@pytest.mark.parametrize("name", ["tiny", "pretrained"])
def test_bfloat16_errs_at_most_half_again_as_much_as_transformers(name, request, build_dir, tmp_path):
    folder = request.getfixturevalue(name)

    def trial(seed):
        if name == "tiny":
            scenes, samples, _ = tiny_scenes(tmp_path, seed)
        else:
            scenes, samples = real_scenes(folder, request.getfixturevalue("public_data"), tmp_path, 3 * seed, 3)
        exact, rounded = scenes.load(folder, "cuda"), scenes.load(folder, "cuda", torch.bfloat16)
        job = job_for(folder, exact, scenes, samples, seed=seed, precision="bfloat16", max_sequence_length=512)
        results = [run_engine(job, build_dir, tmp_path), run_transformers(rounded, job), run_transformers(exact, job)]
        keys = [key for key in results[0]["gradients"] if not key.endswith("k_proj.bias")]
        return {key: [x["gradients"][key] for x in results] for key in keys} | {
            "scores": [x["scores"] for x in results]
        }

    ratios = error_ratios(map(trial, BFLOAT16_SEEDS), lambda key: re.sub(r"layers\.\d+", "layers.*", key))
    worst = max(ratios, key=ratios.get)
    print(f"{name}: log-probs {ratios['scores']:.2f}, {worst} {ratios[worst]:.2f}")
    assert ratios[worst] <= 1.5, worst
