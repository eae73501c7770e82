#!/usr/bin/env python3
"""Times a step of NeMo RL's SmolVLM2 CLEVR recipe on one device, at the 2.2B model's shape with random weights.

The pictures are 480 x 320 PNGs in a Parquet file, and every response has the same length. It needs no network.
"""

import argparse
import io
import json
import random
import shutil
import statistics
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch
import transformers
from PIL import Image, ImageDraw

TEXT_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.json")
TILE, PATCH, MERGE = 384, 14, 3
# Layers, width, MLP width and heads of the decoder and of the tower: SmolLM2-1.7B and SigLIP-SO400M.
SHAPES = {"2.2B": ((24, 2048, 8192, 32), (27, 1152, 4304, 16)), "tiny": ((1, 16, 16, 1), (1, 16, 16, 1))}
FIELDS = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads")
COUNTS = ("num_valid_samples", "mean_prompt_length", "mean_gen_tokens_per_sample", "token_mult_prob_error")
PHASES = ("data_processing", "generation", "policy_and_reference_logprobs", "policy_training", "total_step_time")
QUESTION = "How many small metal things are either left of the large red sphere or behind the rubber cylinder?"


def write_model(folder: Path, text_folder: Path, shape: str, device: str) -> None:
    text, vision = (dict(zip(FIELDS, sizes, strict=True)) for sizes in SHAPES[shape])
    config = transformers.SmolVLMConfig(
        text_config=text | {"model_type": "llama", "vocab_size": 49280, "max_position_embeddings": 8192},
        vision_config=vision | {"image_size": TILE, "patch_size": PATCH},
        image_token_id=49190,
        pad_token_id=2,
        scale_factor=MERGE,
        tie_word_embeddings=False,
    )
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.SmolVLMForConditionalGeneration(config).bfloat16()
    print(f"{model.num_parameters() / 1e6:.0f} million parameters", flush=True)
    model.save_pretrained(folder)
    for name in TEXT_FILES:
        shutil.copyfile(text_folder / name, folder / name)
    images = {"size": {"longest_edge": 4 * TILE}, "max_image_size": {"longest_edge": TILE}}
    (folder / "preprocessor_config.json").write_text(json.dumps(images))


def draw_scene(rng: random.Random) -> bytes:
    """With grain, so that it costs as much to decode as a rendering does."""
    picture = Image.new("RGB", (480, 320), "grey")
    for _ in range(6):
        left, top = rng.randrange(400), rng.randrange(240)
        ImageDraw.Draw(picture).ellipse([left, top, left + 70, top + 70], fill=tuple(rng.randbytes(3)))
    grain = Image.frombytes("RGB", picture.size, rng.randbytes(3 * picture.width * picture.height))
    file = io.BytesIO()
    Image.blend(picture, grain, 0.02).convert("RGBA").save(file, "PNG")
    return file.getvalue()


def write_rows(path: Path, count: int) -> None:
    rng = random.Random(0)
    row = {"problem": QUESTION, "solution": "<answer> 3 </answer>"}
    pq.write_table(pa.Table.from_pylist([row | {"image": {"bytes": draw_scene(rng)}} for _ in range(count)]), path)


def report(metrics_file: Path) -> None:
    steps = [json.loads(line) for line in metrics_file.read_text().splitlines()][1:]
    print(f"Medians of {len(steps)} steps after the first:")
    for name in [*(f"train/{name}" for name in COUNTS), *(f"timing/train/{phase}" for phase in PHASES)]:
        print(f"  {name:<48}{statistics.median(step[name] for step in steps):10.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", type=Path, help="vlm_grpo-smolvlm2-2.2b-instruct-clevr-*, in NeMo RL's examples/")
    parser.add_argument("text", type=Path, help=f"a folder with any SmolVLM2's {', '.join(TEXT_FILES)}")
    parser.add_argument("overrides", nargs="*", help="further overrides of the recipe")
    parser.add_argument("--reins", type=Path, default=Path(__file__).resolve().parents[1] / "build/bin/reins")
    parser.add_argument("--shape", choices=SHAPES, default="2.2B")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--tokens", type=int, default=256, help="of each response")
    arguments = parser.parse_intermixed_args()

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        # In a process that ends, so that the job has the whole GPU.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_model, folder / "model", arguments.text, arguments.shape, arguments.device).result()
        write_rows(folder / "rows.parquet", 8 * arguments.steps)
        settings = {
            "cluster.device": arguments.device,
            "cluster.gpus_per_node": 1,
            "policy.model_name": folder / "model",
            "policy.generation.max_new_tokens": arguments.tokens,
            "policy.generation.ignore_eos": "true",
            "data.train.data_path": folder / "rows.parquet",
            "data.validation": "null",
            "grpo.max_num_steps": arguments.steps,
            "grpo.val_period": 0,
            "checkpointing.enabled": "false",
            "logger.log_dir": folder / "logs",
        }
        overrides = [f"++{key}={value}" for key, value in settings.items()]
        recipe = arguments.recipe.resolve()
        # NeMo RL's recipes name their prompt files from the folder that holds examples/.
        root = next(parent.parent for parent in recipe.parents if parent.name == "examples")
        subprocess.run(
            [arguments.reins.resolve(), "run", recipe, *overrides, *arguments.overrides], cwd=root, check=True
        )
        report(folder / "logs/exp_001/metrics.jsonl")


if __name__ == "__main__":
    main()
