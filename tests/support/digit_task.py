"""A task that a tiny model learns in seconds: to repeat a digit."""

import json

import torch

from tests.support.tiny_models import byte_tokenizer, teachable_llama

DIGITS = "1379"
# Each environment has a reply that it can read.
STYLES = [("", ""), ("Answer: ", ""), ("<think></think>\n<answer>", "</answer>")]


def save_trained_model(folder, width, reply):
    """Teaches a new model to answer a digit with `reply(digit)`."""
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens([piece for style in STYLES for piece in style if piece])
    model = teachable_llama(tokenizer, width)
    texts = [f"<|user|>{digit}<|end|><|assistant|>{text}<|end|>" for digit in DIGITS for text in reply(digit)]
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    labels[:, :4] = -100
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(200):
        model(**batch, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def save_guesser(folder):
    """Says any of the digits, in any style, and is right two times in five."""
    return save_trained_model(folder, 32, lambda asked: [d.join(style) for d in DIGITS + asked for style in STYLES])


def write_questions(path, pairs):
    path.write_text("".join(json.dumps({"input": question, "output": answer}) + "\n" for question, answer in pairs))
    return {"dataset_name": "ResponseDataset", "data_path": str(path)}


def digit_recipe(folder, model, algorithm):
    questions = write_questions(folder / "questions.jsonl", [(digit, digit) for digit in DIGITS * 16])
    section = {"num_prompts_per_step": 8, "num_generations_per_prompt": 8, "max_num_steps": 40, "max_num_epochs": 999}
    section |= {"val_at_start": True, "val_at_end": True, "val_period": 0, "val_num_generations_per_prompt": 4}
    policy = {"model_name": model, "train_global_batch_size": 64, "max_total_sequence_length": 16}
    policy |= {"optimizer": {"kwargs": {"lr": 1e-3}}, "generation": {"max_new_tokens": 6}}
    return {
        algorithm: section,
        "policy": policy,
        "data": {"train": questions, "validation": questions},
        "env": {"math": {"math_verify_impl": "last_number"}},
        "checkpointing": {"enabled": False},
    }


def series(job, name):
    return [line[name] for line in job.metrics if name in line]


def assert_learns(job, metric="validation/accuracy"):
    before, after = series(job, metric)
    assert before < 0.5
    assert after > 0.7
