"""Pixels against Pillow, and tiles and token ids against transformers' SmolVLM processor."""

import itertools
import json
import random
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from transformers.image_utils import load_image
from transformers.models.smolvlm.modeling_smolvlm import SmolVLMVisionEmbeddings

from tests.support.launches import read_lines
from tests.support.probes import ask
from tests.support.vision_task import SMOLVLM, describe_tiny_vlm, encoded, load_processor, png_chunk, png_file, render

ORIENTATION_TAG = 0x0112


@pytest.fixture(scope="module")
def smolvlm():
    try:
        return Path(snapshot_download(SMOLVLM, allow_patterns=["*.json"]))
    except OSError as error:
        pytest.skip(f"cannot download SmolVLM2's processor: {error}")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("described")
    describe_tiny_vlm(folder)
    return folder


def recipe_for(model, algorithm="grpo", data=None, **image):
    policy = {"model_name": str(model), "max_total_sequence_length": 2048, "tokenizer": {"image": image}}
    return {
        algorithm: {"val_period": 0, "val_at_start": False},
        "policy": policy,
        "data": {"train": data or {"dataset_name": "arithmetic"}},
    }


@pytest.fixture
def read(build_dir, tmp_path):
    """For each file, its path and what the probe says of it."""

    def read_files(model, files, **image):
        paths = [tmp_path / str(i) for i in range(len(files))]
        for path, content in zip(paths, files, strict=True):
            path.write_bytes(content)
        request = {"recipe": recipe_for(model, **image), "images": list(map(str, paths))}
        (answers,) = ask(build_dir, "prompt_probe", [request])
        assert isinstance(answers, list), answers
        return list(zip(paths, answers, strict=True))

    return read_files


def noise(rng, width, height, mode="RGB"):
    return Image.frombytes(mode, (width, height), rng.randbytes(4 * width * height))


def every_kind_of_png(rng):
    """Pillow writes few of these."""
    depths = {0: [1, 2, 4, 8, 16], 2: [8, 16], 3: [1, 2, 4, 8], 4: [8, 16], 6: [8, 16]}
    channels = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
    adam7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
    for colour_type, interlaced, transparent in itertools.product(depths, [0, 1], [False, True]):
        for depth in depths[colour_type]:
            width, height, rows = rng.randint(5, 40), rng.randint(5, 40), b""
            for left, top, across, down in adam7 if interlaced else [(0, 0, 1, 1)]:
                size = (len(range(left, width, across)) * channels[colour_type] * depth + 7) // 8
                for _ in range(top, height, down):
                    rows += bytes([rng.randrange(5), *(rng.choice([0, rng.randrange(256)]) for _ in range(size))])
            chunks = png_chunk(b"gAMA", struct.pack(">I", 100_000))
            if colour_type == 3:
                chunks += png_chunk(b"PLTE", rng.randbytes(3 << depth))
            if transparent and colour_type < 4:
                chunks += png_chunk(b"tRNS", bytes(2 * channels[colour_type]))
            yield png_file(width, height, depth, colour_type, interlaced, rows, chunks)


def photographs(rng):
    def picture(mode="RGB"):
        return noise(rng, rng.randint(5, 70), rng.randint(5, 70), mode)

    for mode, subsampling, progressive in itertools.product(["L", "RGB", "CMYK"], [0, 1, 2], [False, True]):
        yield encoded(picture(mode), "JPEG", subsampling=subsampling, progressive=progressive)
    for mode, lossless in itertools.product(["RGB", "RGBA"], [False, True]):
        yield encoded(picture(mode), "WEBP", lossless=lossless)
    for file_format in ("PNG", "WEBP", "MPO"):
        yield encoded(noise(rng, 9, 8), file_format, save_all=True, append_images=[noise(rng, 9, 8)])
    for file_format, code, order in itertools.product(["PNG", "JPEG", "WEBP"], range(10), "<>"):
        exif = Image.Exif()
        exif.endian, exif[ORIENTATION_TAG] = order, code
        yield encoded(picture(), file_format, exif=exif.tobytes())
    for file_format in ("JPEG", "WEBP"):
        yield encoded(picture(), file_format, xmp=b'<rdf:Description tiff:Orientation="6"/>')
    yield encoded(picture(), "JPEG") + b"what a phone appends"


@pytest.mark.filterwarnings("ignore:Palette images with Transparency")
@pytest.mark.parametrize("files", [every_kind_of_png, photographs])
def test_files_decode_to_pillows_pixels(files, read, tiny):
    for path, answer in read(tiny, list(files(random.Random(0)))):
        expected = load_image(str(path))
        assert answer.get("size") == list(expected.size), (path, answer)
        assert Path(f"{path}.pixels").read_bytes() == expected.tobytes(), path


def assert_same_tiles(cutter, results):
    for path, answer in results:
        cut = cutter([[load_image(str(path))]], return_row_col_info=True, return_tensors="np")
        assert answer.get("grid") == [cut["rows"][0][0], cut["cols"][0][0]], (path, answer)
        assert cut["pixel_attention_mask"].all()
        expected = cut["pixel_values"][0].transpose(0, 2, 3, 1)
        tiles = np.fromfile(f"{path}.tiles", np.uint8).reshape(expected.shape)
        mean, deviation = np.float32(answer["mean"]), np.float32(answer["deviation"])
        # A hundredth of one level of a byte.
        assert np.abs((tiles / np.float32(255) - mean) - expected * deviation).max() < 0.01 / 255, path


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"size": {"longest_edge": 75}, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]},
        {"size": {"longest_edge": 11}, "do_normalize": False},
        {"do_resize": False, "rescale_factor": 0.01},
        {"do_image_splitting": False, "do_rescale": False},
    ],
    ids=["plain", "odd-size", "small", "no-resize", "no-split"],
)
def test_random_sizes_give_the_processors_tiles(settings, read, tmp_path):
    describe_tiny_vlm(tmp_path, **settings)
    rng = random.Random(1)
    sizes = [(1, 1), (3, 3), (16, 16), (32, 32), (17, 16), (32, 16), (16, 32), (5, 40), (700, 900), (900, 700)]
    for _ in range(60):
        side = rng.randint(8, 200)
        sizes.append((side, round(side * 8 ** rng.uniform(-1, 1))))
    files = [encoded(noise(rng, *size, rng.choice(["RGB", "RGBA", "L"])), compress_level=0) for size in sizes]
    assert_same_tiles(transformers.SmolVLMImageProcessorPil.from_pretrained(tmp_path), read(tmp_path, files))


def test_a_clevr_picture_is_13_tiles_of_the_largest_model(read, tmp_path):
    describe_tiny_vlm(tmp_path, tile=384)
    results = read(tmp_path, [encoded(noise(random.Random(2), 480, 320, "RGBA"))], longest_edge=1536)
    assert results[0][1]["grid"] == [3, 4]
    cutter = transformers.SmolVLMImageProcessorPil.from_pretrained(tmp_path, size={"longest_edge": 1536})
    assert_same_tiles(cutter, results)


def test_real_pictures_give_the_processors_tiles(read, smolvlm, public_data):
    files = [path.read_bytes() for path in sorted((public_data / "vision/images").iterdir())]
    assert len(files) == 48
    assert_same_tiles(transformers.SmolVLMImageProcessorPil.from_pretrained(smolvlm), read(smolvlm, files))


@pytest.mark.parametrize(("tile", "patch"), [(512, 16), (384, 14)])
def test_transformers_gives_a_whole_tile_its_positions_in_order(tile, patch):
    """The tower adds the position embeddings as they lie."""
    config = transformers.SmolVLMVisionConfig(hidden_size=2, num_attention_heads=1, image_size=tile, patch_size=patch)
    embeddings, across = SmolVLMVisionEmbeddings(config), tile // patch
    torch.nn.init.zeros_(embeddings.patch_embedding.bias)
    found = embeddings(torch.zeros(1, 3, tile, tile), torch.ones(1, across, across, dtype=torch.bool))
    assert torch.equal(found[0], embeddings.position_embedding.weight)


def test_a_bad_file_is_refused_with_its_cause(read, tiny):
    picture = noise(random.Random(3), 40, 30)
    png, jpeg, webp = (encoded(picture, name) for name in ("PNG", "JPEG", "WEBP"))
    size_at = jpeg.index(b"\xff\xc0") + 5
    progressive = encoded(picture, "JPEG", progressive=True)
    last_scan = progressive[progressive.rindex(b"\xff\xda") : -2]
    causes = {
        b"": "is empty; use PNG, JPEG or WebP",
        b"<html>Not Found</html>": "is not an image of a known format",
        b"version https://git-lfs.github.com/spec/v1\n": "git lfs pull",
        encoded(picture, "GIF"): "is a GIF",
        encoded(picture, "BMP"): "is a BMP",
        encoded(picture, "TIFF"): "is a TIFF",
        png[:-100]: "damaged PNG file: it is cut short",
        jpeg[:-100]: "damaged JPEG file: it is cut short",
        webp[:-100]: "damaged WebP file: it is cut short",
        png[:200] + bytes([png[200] ^ 1]) + png[201:]: "a checksum is wrong",
        png_file(40, 30, 8, 2, 0, bytes(100)): "damaged PNG file",
        png_file(0, 30, 8, 2, 0, b""): "is 0 x 30 pixels",
        png_file(65_536, 1, 8, 2, 0, b""): "from 1 to 65535 a side",
        png_file(2**32 - 1, 2**32 - 1, 8, 2, 0, b""): "from 1 to 65535 a side",
        png_file(9500, 9500, 1, 0, 0, b""): "at most 89478485 in all",
        jpeg[:size_at] + struct.pack(">HH", 60_000, 50_000) + jpeg[size_at + 4 :]: "is 50000 x 60000 pixels",
        progressive[:-2] + 200 * last_scan + progressive[-2:]: "over 100 scans",
    }
    for cause, (_, answer) in zip(causes.values(), read(tiny, list(causes)), strict=True):
        assert cause in answer["error"]


def test_damage_anywhere_gives_an_error_or_whole_tiles(read, tiny):
    """So do slivers, on which transformers' processor divides by zero."""
    rng = random.Random(4)
    files = [encoded(noise(rng, 5000, 1)), encoded(noise(rng, 1, 5000))]
    for whole in [*every_kind_of_png(rng), *photographs(rng)] * 3:
        at = rng.randrange(len(whole) // rng.choice([1, 4]))
        files.append(whole[:at] + rng.randbytes(rng.randint(0, 1)) + whole[at + rng.choice([0, 1, 1, 50]) :])
    read_whole = [(path, answer["grid"]) for path, answer in read(tiny, files) if "error" not in answer]
    assert [grid for _, grid in read_whole[:2]] == [[1, 2], [2, 1]]
    assert 20 < len(read_whole) < len(files) - 20
    for path, (rows, columns) in read_whole:
        assert Path(f"{path}.tiles").stat().st_size == (rows * columns + 1) * 16 * 16 * 3


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"resample": 3}, "resample is 3; only 1, Lanczos"),
        ({"max_image_size": {"longest_edge": 20}}, "must be the tower's image_size, 16"),
        ({"size": {"height": 32, "width": 32}}, 'use {"longest_edge": N}'),
        ({"image_std": [0.5, 0, 0.5]}, "use a number above 0"),
        ({"image_processor_type": "CLIPImageProcessor"}, "only SmolVLMImageProcessor"),
    ],
)
def test_a_processor_that_would_give_other_pixels_is_refused(settings, cause, build_dir, tmp_path):
    describe_tiny_vlm(tmp_path, **settings)
    (answer,) = ask(build_dir, "prompt_probe", [{"recipe": recipe_for(tmp_path), "images": []}])
    assert "preprocessor_config.json" in answer["error"]
    assert cause in answer["error"]


@pytest.fixture
def preview(build_dir, tmp_path):
    def show(model, algorithm, rows, *overrides, **image):
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        name = "openai_format" if "messages" in rows[0] else "ResponseDataset"
        recipe = recipe_for(model, algorithm, {"dataset_name": name, "data_path": "rows.jsonl"}, **image)
        (tmp_path / "job.yaml").write_text(json.dumps(recipe))
        command = [build_dir / "bin/reins", "preview", "job.yaml", "--json", "--count", "99", *overrides]
        done = subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE)
        return [json.loads(line) for line in done.stdout.splitlines()]

    return show


def ids_of(processor, messages, paths, **options):
    text = render(processor, messages, **options)
    images = [[load_image(str(path)) for path in paths]] if paths else None
    return list(processor(text=[text], images=images, do_rescale=False, do_normalize=False)["input_ids"][0])


def user(*parts):
    return {"role": "user", "content": [{"type": "image"} if x is None else {"type": "text", "text": x} for x in parts]}


def test_real_questions_get_the_processors_ids(preview, smolvlm, public_data, tmp_path):
    rows = [
        {
            "image": str(public_data / f"vision/images/dev-{row['identifier']}-0.png"),
            "input": row["sentence"],
            "output": row["label"],
        }
        for row in read_lines(public_data / "vision/nlvr_dev.jsonl")
    ]
    (tmp_path / "prompt.txt").write_text("True or false? {}\nSay which.")
    processor = load_processor(smolvlm)

    samples = preview(smolvlm, "grpo", rows, "++data.train.prompt_file=prompt.txt")

    for row, sample in zip(rows, samples, strict=True):
        question = [user(None, f"True or false? {row['input']}\nSay which.")]
        assert sample["token_ids"] == ids_of(processor, question, [row["image"]], add_generation_prompt=True)
        assert sample["token_ids"].count(processor.image_token_id) == 64 * sum(sample["image_tiles"])


@pytest.mark.parametrize("image", [{"longest_edge": 1024}, {"longest_edge": 512}, {"do_image_splitting": False}])
def test_a_chat_with_several_images_trains_on_the_replies_alone(image, preview, smolvlm, tmp_path):
    paths = [tmp_path / f"{i}.png" for i in range(3)]
    for path, size in zip(paths, [(30, 20), (10, 40), (25, 25)], strict=True):
        noise(random.Random(5), *size).save(path)
    replies = [{"role": "assistant", "content": text} for text in ("No.", "The first.")]
    chat = [user("Is ", None, " like\n", None, "\n\n?"), replies[0], user(None, "And this?"), replies[1]]
    rows = [{"messages": chat, "images": list(map(str, paths))}, {"messages": [user("No picture."), replies[0]]}]
    settings = {"size": image} if "longest_edge" in image else image
    processor = load_processor(smolvlm, **settings)

    pictured, plain = preview(smolvlm, "sft", rows, "++data.add_generation_prompt=true", **image)

    assert pictured["token_ids"] == ids_of(processor, chat, paths)
    assert plain["token_ids"] == ids_of(processor, rows[1]["messages"], [])
    trained = itertools.compress(pictured["token_ids"], pictured["token_loss_mask"])
    assert processor.decode(list(trained)) == " No.<end_of_utterance>\n The first.<end_of_utterance>\n"


def test_a_mark_is_expanded_once_and_only_for_an_image(preview, tmp_path):
    """224 pixels in patches of 14, merged two by two, make 64 embeddings."""
    config = describe_tiny_vlm(tmp_path, tile=224, do_resize=False)
    config.vision_config.patch_size = 14
    config.save_pretrained(tmp_path)
    (tmp_path / "processor_config.json").write_text(json.dumps({"image_seq_len": 64}))
    noise(random.Random(6), 224, 224).save(tmp_path / "a.png")
    rows = [{"image": str(tmp_path / "a.png"), "input": text, "output": "1"} for text in ("<image>What?", "What?")] + [
        {"input": "What is SVG's <image> for?", "output": "1"}
    ]

    marked, unmarked, quoted = (sample["token_ids"] for sample in preview(tmp_path, "grpo", rows))

    assert marked == unmarked
    assert marked.count(config.image_token_id) == 64
    assert config.image_token_id not in quoted
    assert "What is SVG's <image> for?" in transformers.AutoTokenizer.from_pretrained(tmp_path).decode(quoted)
