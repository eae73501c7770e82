"""A tiny SmolVLM, and a task that only the picture can answer: to name the colour of a shape."""

import io
import json
import random
import struct
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import torch
import transformers
from PIL import Image, ImageDraw

from tests.support.tiny_models import byte_tokenizer

SMOLVLM = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
COLOURS = ["red", "lime", "blue"]
QUESTION = "Colour?"
OPENING, CLOSING = "<think></think><answer>", "</answer>"
# Like SmolVLM's own, it takes a content only as a list of parts.
PARTS_TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>{% for part in message.content %}"
    "{% if part.type == 'image' %}<image>{% else %}{{ part.text }}{% endif %}{% endfor %}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def load_processor(folder, **image_settings):
    """Transformers' own, on Pillow."""
    processor = transformers.AutoProcessor.from_pretrained(folder)
    processor.image_processor = transformers.SmolVLMImageProcessorPil.from_pretrained(folder, **image_settings)
    return processor


def render(processor, messages, **options):
    return processor.apply_chat_template([m | {"content": as_parts(m["content"])} for m in messages], **options)


def as_parts(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def describe_tiny_vlm(folder, tile=16, **image_settings):
    """Writes all but the weights. A tile is 4 tokens, and the task's pictures are 5 tiles."""
    tokenizer = byte_tokenizer()
    places = [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
    tokenizer.add_tokens(["<image>", "<fake_token_around_image>", "<global-img>", *places], special_tokens=True)
    tokenizer.add_tokens([*COLOURS, QUESTION, OPENING, CLOSING])
    tokenizer.chat_template = None
    tokenizer.save_pretrained(folder)
    images = {"image_processor_type": "SmolVLMImageProcessor", "processor_class": "SmolVLMProcessor"}
    images |= {"size": {"longest_edge": 2 * tile}, "max_image_size": {"longest_edge": tile}} | image_settings
    (folder / "preprocessor_config.json").write_text(json.dumps(images))
    (folder / "processor_config.json").write_text(json.dumps({"image_seq_len": 4}))
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": PARTS_TEMPLATE}))

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    text = sizes | {"model_type": "llama", "vocab_size": len(tokenizer), "num_hidden_layers": 2, "pad_token_id": None}
    text |= {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id, "initializer_range": 0.1}
    vision = sizes | {"num_hidden_layers": 1, "image_size": tile, "patch_size": tile // 4}
    image_token = tokenizer.convert_tokens_to_ids("<image>")
    config = transformers.SmolVLMConfig(
        text_config=text, vision_config=vision, image_token_id=image_token, scale_factor=2, pad_token_id=None
    )
    config.save_pretrained(folder)
    return config


def draw_shape(rng, colour):
    picture = Image.new("RGB", (48, 32), "black")
    size = rng.randint(18, 28)
    left, top = rng.randint(0, 48 - size), rng.randint(0, 32 - size)
    pen = ImageDraw.Draw(picture)
    rng.choice([pen.ellipse, pen.rectangle])([left, top, left + size, top + size], fill=colour)
    return picture


def encoded(picture, file_format="PNG", **options):
    file = io.BytesIO()
    picture.save(file, file_format, **options)
    return file.getvalue()


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png_file(width, height, depth, colour_type, interlaced, rows, chunks=b""):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced))
    return b"\x89PNG\r\n\x1a\n" + header + chunks + png_chunk(b"IDAT", zlib.compress(rows)) + png_chunk(b"IEND", b"")


def save_guesser(folder):
    """It answers the question in the rewarded format, with a colour at random.

    As a real model has, it has looked at pictures for another purpose: asked "?", it gives a colour's number.
    """
    torch.manual_seed(0)
    model = transformers.SmolVLMForConditionalGeneration(describe_tiny_vlm(folder))
    processor, rng = load_processor(folder), random.Random(0)
    texts, pictures = [], []
    for _ in range(8):
        for number, colour in enumerate(COLOURS):
            replies = [(QUESTION, guess) for guess in COLOURS] + [("?", number)]
            texts += [f"<|user|><image>{q}<|end|><|assistant|>{OPENING}{a}{CLOSING}<|end|>" for q, a in replies]
            pictures += [[draw_shape(rng, colour)]] * len(replies)
    inputs = processor(text=texts, images=pictures, return_tensors="pt")
    batches = list(zip(inputs["input_ids"].chunk(8), inputs["pixel_values"].chunk(8), strict=True))
    optimizer = torch.optim.AdamW(model.parameters(), lr=6e-3)
    for ids, pixels in batches * 20:
        labels = ids.clone()
        labels[:, :-4] = -100
        model(input_ids=ids, pixel_values=pixels, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    return folder


def write_pictures(path, rows, seed, colourless=False):
    """In CLEVR's format."""
    rng = random.Random(seed)
    colours = [COLOURS[row % len(COLOURS)] for row in range(rows)]
    files = [encoded(draw_shape(rng, "white" if colourless else colour)) for colour in colours]
    columns = {"image": [{"bytes": file, "path": None} for file in files], "problem": [QUESTION] * rows}
    pq.write_table(pa.table(columns | {"solution": [f"<answer> {colour} </answer>" for colour in colours]}), path)
    return {"dataset_name": "clevr-cogent", "data_path": str(path)}


def pictures_in(path):
    return [Image.open(io.BytesIO(cell["bytes"])) for cell in pq.read_table(path)["image"].to_pylist()]


def colour_recipe(folder, model, algorithm, colourless=False):
    section = {"max_num_steps": 40, "max_num_epochs": 99, "val_at_start": True, "val_at_end": True, "val_period": 0}
    policy = {"model_name": str(model), "max_total_sequence_length": 48, "train_global_batch_size": 8}
    policy |= {"optimizer": {"kwargs": {"lr": 1e-3}}}
    data = {
        name: write_pictures(folder / f"{name}.parquet", rows, rows, colourless)
        for name, rows in {"train": 256, "validation": 64}.items()
    }
    recipe = {algorithm: section, "policy": policy, "data": data, "checkpointing": {"enabled": False}}
    if algorithm == "sft":
        section["max_num_steps"], policy["optimizer"]["kwargs"]["lr"] = 60, 4e-3
        return recipe
    section |= {"num_prompts_per_step": 8, "num_generations_per_prompt": 8, "val_num_generations_per_prompt": 4}
    policy |= {"train_global_batch_size": 64, "generation": {"max_new_tokens": 5}}
    data["default"] = {"env_name": "clevr-cogent", "processor": "vlm_hf_data_processor"}
    rewards = [{"name": "format", "weight": 0.2}, {"name": "exact_alnum", "weight": 0.8}]
    return recipe | {"env": {"clevr-cogent": {"reward_functions": rewards}}}
