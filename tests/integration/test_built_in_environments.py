"""The sliding puzzle, code execution and the vision rewards, through the command line."""

import itertools
import json
import os
import random
import re
import subprocess
import sys

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.loss.loss_for_object_detection import box_iou, generalized_box_iou

from tests.support.devices import DEVICE
from tests.support.digit_task import write_questions
from tests.support.launches import read_lines
from tests.support.paths import CONFIGS
from tests.support.tiny_models import byte_tokenizer

ONE_STEP = (
    "++grpo={max_num_steps:1,num_prompts_per_step:8,num_generations_per_prompt:4,val_at_start:false,val_at_end:false}",
    "++policy.train_global_batch_size=32",
    "++checkpointing.enabled=false",
    f"++cluster.device={DEVICE}",
)


def save_babbler(folder, phrases):
    """Whatever it has read, its next token is any one of the phrases. Returns its tokenizer."""
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens([phrase for phrase in phrases if phrase != tokenizer.eos_token])
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **sizes))
    with torch.no_grad():
        model.model.embed_tokens.weight.fill_(1)
        model.lm_head.weight.zero_()[tokenizer.convert_tokens_to_ids(phrases)] = 1
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return tokenizer


def turns_of(sample, tokenizer):
    """The prompt, and then replies and observations by turns."""
    runs = itertools.groupby(zip(sample["token_ids"], sample["token_loss_mask"], strict=True), lambda pair: pair[1])
    return [tokenizer.decode([token for token, _ in run]) for _, run in runs]


@pytest.fixture
def grade(launch, tmp_path):
    def rewards(entry, pairs, name="vlm"):
        (tmp_path / "env.yaml").write_text(json.dumps({"grpo": {}, "env": {name: entry}}))
        lines = (json.dumps({"response": response, "ground_truth": truth}) + "\n" for response, truth in pairs)
        (tmp_path / "replies.jsonl").write_text("".join(lines))
        graded = launch("grade", tmp_path / "replies.jsonl", "--config", tmp_path / "env.yaml").finish()
        return [float(line) for line in graded.stdout.splitlines()]

    return rewards


# Where the tile lies, from the gap.
MOVES = {"up": (1, 0), "down": (-1, 0), "left": (0, 1), "right": (0, -1)}


def solved_after_each(board, actions):
    side, tiles = len(board), sum(board, [])
    for action in actions:
        gap = tiles.index(0)
        row, column = gap // side + MOVES[action][0], gap % side + MOVES[action][1]
        if 0 <= row < side and 0 <= column < side:
            tiles[gap], tiles[row * side + column] = tiles[row * side + column], 0
        yield tiles == [*range(1, side * side), 0]


@pytest.mark.parametrize("whose", ["NeMo RL's", "ours"])
def test_the_puzzles_recipes_make_their_own_prompts_and_pay_for_solving(launch, request, tmp_path, whose):
    recipe = CONFIGS / "sliding-puzzle.yaml"
    if whose != "ours":
        recipe = request.getfixturevalue("public_data") / "nemo-configs/examples/configs/grpo_sliding_puzzle.yaml"
    tokenizer = save_babbler(tmp_path, [f"<action>{move}</action>" for move in MOVES])
    job = launch("run", recipe, f"policy.model_name={tmp_path}", *ONE_STEP, HF_HUB_OFFLINE="1").finish()
    samples = read_lines(job.log_folder / "train_data_step1.jsonl")
    for sample in samples:
        prompt, *turns = turns_of(sample, tokenizer)
        board = sample["data_row"]["board"]
        assert " ".join(str(tile or "_") for tile in sum(board, [])) in " ".join(prompt.split())
        assert "boxed" not in prompt
        actions = [re.fullmatch(r"<action>(\w+)</action>", reply)[1] for reply in turns[::2]]
        *before, last = solved_after_each(board, actions)
        assert not any(before)
        assert sample["rewards"] == last
    assert {sample["rewards"] for sample in samples} == {0, 1}
    assert job.metrics[-1]["train/avg_turns_per_sample"] > 2


@pytest.fixture(scope="module")
def bubblewrap():
    if subprocess.run("bwrap --unshare-all --unshare-user --ro-bind / / true", shell=True, check=False).returncode:
        pytest.skip("bubblewrap does not work on this machine")


def test_a_job_runs_each_conversations_code_and_grades_its_answer(launch, bubblewrap, tmp_path):
    code, answer = "<code>n = globals().get('n', 0) + 7; n</code>", "\\boxed{14}"
    tokenizer = save_babbler(tmp_path, [code, answer, "<|end|>"])
    rows = write_questions(tmp_path / "rows.jsonl", [("What is 2 * 7?", "14"), ("What is 3 * 7?", "21")] * 4)
    data = f"data.train={{dataset_name:ResponseDataset,data_path:'{rows['data_path']}'}}"
    only_those = ("~data.train", f"+{data}", "grpo.val_period=0")
    job = launch("run", CONFIGS / "code.yaml", f"policy.model_name={tmp_path}", *ONE_STEP, *only_those).finish()
    results = set()
    samples = read_lines(job.log_folder / "train_data_step1.jsonl")
    for sample in samples:
        _, *turns = turns_of(sample, tokenizer)
        assert turns[1::2] == [f"<result>{7 * (n + 1)}</result>" for n in range(len(turns) // 2)]
        results.update(turns[1::2])
        assert sample["rewards"] == (turns[-1].endswith(answer + "<|end|>") and sample["ground_truth"] == "14")
    assert "<result>14</result>" in results
    assert {sample["rewards"] for sample in samples} == {0, 1}


def test_code_can_import_the_packages_of_the_named_interpreter(grade, bubblewrap):
    entry = {"interpreter": sys.executable, "terminate_on_evaluation": True, "timeout_seconds": 120}
    reply = "<code>import numpy; round(numpy.linalg.det(numpy.diag([6.0, 7.0])))</code>"
    assert grade(entry, [(reply, "42"), (reply, "41")], "code") == [1, 0]


def test_a_job_whose_sandbox_cannot_start_says_why_and_generates_nothing(launch, tiny_llama, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no namespace for you' >&2; exit 1\n")
    (tmp_path / "bwrap").chmod(0o700)
    path = f"{tmp_path}:{os.environ['PATH']}"
    overrides = (f"policy.model_name={tiny_llama}", "policy.max_total_sequence_length=512", *ONE_STEP)
    job = launch("run", CONFIGS / "code.yaml", *overrides, PATH=path).finish(2)
    assert "env.code" in job.stderr and "no namespace for you" in job.stderr
    assert not list(job.folder.rglob("*_data_step*"))


def test_boxes_score_as_in_transformers(grade):
    corners = torch.randint(0, 1000, (2, 300, 2, 2), generator=torch.Generator().manual_seed(0))
    said, true = corners.sort(dim=2).values.flatten(2).double()
    iou, giou = box_iou(said, true)[0].diag(), generalized_box_iou(said, true).diag()
    assert (iou > 0.2).any() and (giou < 0).any()
    entry = {"reward_functions": [{"name": "bbox_giou", "weight": 3, "kwargs": {"giou_penalty_thres": 0.2}}]}
    pairs = [(f"<answer>{a}</answer>", str(b)) for a, b in zip(said.tolist(), true.tolist(), strict=True)]
    assert grade(entry, pairs) == pytest.approx(torch.where(iou < 0.2, giou, iou).tolist(), abs=1e-5)


def test_tags_and_letters_are_read_as_python_reads_them(grade):
    def plain(text):
        return "".join(filter(str.isalnum, text)).lower()

    def clevr(reply, truth):
        thought, answer = (re.search(f"<{tag}>(.*)</{tag}>", reply, re.DOTALL) for tag in ("think", "answer"))
        right = answer is not None and plain(answer[1]) == plain(truth)
        return 0.2 * (0.25 * bool(thought) + 0.75 * bool(answer)) + 0.8 * right

    rng = random.Random(0)
    words = ["Yes", "yES", "É", "é", "三", "²", "3", "-", "_", "\n", " ", "€", "🙂"]
    tags = ["<think>", "</think>", "<answer>", "</answer>"]
    pairs = []
    for _ in range(2000):
        parts = [*tags[:3], *rng.choices(words, k=2), tags[3]]
        for place in rng.sample(range(len(parts)), rng.randint(0, 2)):
            parts[place] = rng.choice(tags + words)
        pairs.append(("".join(parts), rng.choice(words[:7])))
    expected = [clevr(*pair) for pair in pairs]
    assert {round(reward, 2) for reward in expected} == {0, 0.05, 0.15, 0.2, 0.95, 1}
    entry = {"reward_functions": [{"name": "format", "weight": 0.2}, {"name": "exact_alnum", "weight": 0.8}]}
    assert grade(entry, pairs) == pytest.approx(expected, abs=1e-5)
