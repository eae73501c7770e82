"""Prompts, as `reins preview` shows them, against Python's str.format and Transformers' chat templates."""

import json
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def tokenizer():
    from transformers import AutoTokenizer

    try:
        return AutoTokenizer.from_pretrained(MODEL)
    except OSError as error:
        pytest.skip(f"cannot download {MODEL}: {error}")


def preview(build_dir: Path, folder: Path, entry: dict, *arguments: str) -> str:
    recipe = {"grpo": {}, "policy": {"model_name": MODEL, "max_total_sequence_length": 200}, "data": {"train": entry}}
    (folder / "job.yaml").write_text(json.dumps(recipe))
    command = [build_dir / "bin/reins", "preview", "job.yaml", *arguments]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_gsm8k_prompts_are_those_of_transformers(build_dir: Path, public_data: Path, tmp_path: Path, tokenizer):
    (tmp_path / "prompt.txt").write_bytes("\r\n{{{}}} → \\boxed{{}}\r\n".encode())
    (tmp_path / "system.txt").write_text("Show your {{work}}.\n")
    file = public_data / "gsm8k/test.jsonl"
    rows = [json.loads(line) for line in file.read_bytes().splitlines()]
    files = {"data_path": str(file), "prompt_file": "prompt.txt", "system_prompt_file": "system.txt"}

    shown = preview(build_dir, tmp_path, {"dataset_name": "gsm8k"} | files, "--json", "--count", "9999")

    samples = [json.loads(line) for line in shown.encode().splitlines()]
    prompt, system = (tmp_path / "prompt.txt").read_text(), (tmp_path / "system.txt").read_text()
    # Transformers 5 builds a pipeline of its own, which is not quite the one in the model's tokenizer.json.
    encoder = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    for row, sample in zip(rows, samples, strict=True):
        chat = [{"role": "system", "content": system}, {"role": "user", "content": prompt.format(row["question"])}]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        ids = encoder.encode(text, add_special_tokens=False).ids
        assert sample["prompt"] == text
        assert sample["token_ids"] == ids
        assert sample["masked"] == (len(ids) >= 200)
        assert sample["ground_truth"] == row["answer"].split("####")[1].strip()
    assert any(sample["masked"] for sample in samples)


def test_preview_marks_what_is_trained_on(build_dir: Path, tmp_path: Path, tokenizer):
    entry = {"dataset_name": "arithmetic", "size": 1, "operators": ["+"], "min_operand": 6, "max_operand": 6}
    chat = [{"role": "user", "content": "What is 6 + 6?"}]
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    room = 200 - len(tokenizer.encode(text))

    shown = preview(build_dir, tmp_path, entry)

    assert f"{text}[[trained on: the model's response, of up to {room} tokens]]\n--- ground truth: 12\n" in shown
    assert f"{text}[[masked" in preview(build_dir, tmp_path, entry, "+data.max_input_seq_length=5")
