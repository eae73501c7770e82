"""Conversations and pairs, as `reins preview` shows them, against Transformers' templates and `tokenizers`' offsets."""

import gzip
import itertools
import json
import os
import re
import subprocess

import pytest
import yaml
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from tests.parity.test_tokenizer import QWEN_PATTERN
from tests.support.probes import ask

BOS, EOS = "<|object_ref_start|>", "<|im_end|>"
TEMPLATES = ["qwen2_5", "llama3_1", "llama3_2", "gemma", "gemma3", "smollm3", "deepseek_r1_distill_qwen"]


def turns(*contents):
    return [{"role": role, "content": text} for role, text in zip(itertools.cycle(["user", "assistant"]), contents)]


@pytest.fixture(scope="module")
def pairs(public_data):
    """Real dialogues that differ in their last reply, and one that NFC changes."""
    found = []
    with gzip.open(public_data / "preferences/hh_harmless_base_test.jsonl.gz") as lines:
        for line in itertools.islice(lines, 30):
            row = json.loads(line)
            found.append({side: turns(*re.split("\n\n(?:Human|Assistant): ", row[side])[1:]) for side in row})
    start = ["Cafe\u0301 or \u212b?", "Cafe\u0301.", "Why? 🙂"]
    return [*found, {"chosen": turns(*start, "\n\u1100\u1161"), "rejected": turns(*start, "No.")}]


class Oracle:
    def __init__(self, build_dir, public_data, folder):
        source = public_data / "models/qwen2.5-tokenizer"
        self.encoder = Tokenizer(models.BPE.from_file(str(source / "vocab.json"), str(source / "merges.txt")))
        self.encoder.normalizer = normalizers.NFC()
        self.encoder.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(QWEN_PATTERN), "isolated"),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )
        self.encoder.decoder = decoders.ByteLevel()
        added = json.loads((source / "tokenizer_config.json").read_text())["added_tokens_decoder"]
        self.encoder.add_tokens([AddedToken(**token) for token in added.values()])
        self.encoder.add_tokens(
            [AddedToken(text, normalized=False) for text in ("<think>", "</think>", "<｜Assistant｜>")]
        )
        self.encoder.save(str(folder / "tokenizer.json"))
        (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": BOS, "eos_token": EOS}))
        (folder / "config.json").write_bytes((public_data / "models/qwen2.5-1.5b/config.json").read_bytes())
        self.renderer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), bos_token=BOS, eos_token=EOS)
        self.reins, self.folder = build_dir / "bin/reins", folder

    def preview(self, algorithm, rows, template, *arguments):
        (self.folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (self.folder / "chat.jinja").write_text(template)
        name = "openai_format" if algorithm == "sft" else "BinaryPreferenceDataset"
        recipe = {
            algorithm: {"val_period": 0, "val_at_start": False},
            "policy": {"model_name": str(self.folder), "tokenizer": {"chat_template": "chat.jinja"}},
            "data": {"train": {"dataset_name": name, "data_path": "rows.jsonl"}},
        }
        (self.folder / "job.yaml").write_text(json.dumps(recipe))
        command = [self.reins, "preview", "job.yaml", "--count", "9999", *arguments]
        return subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.PIPE).stdout

    def samples(self, *arguments):
        return [json.loads(line) for line in self.preview(*arguments, "--json").splitlines()]

    def render(self, template, messages, **options):
        return self.renderer.apply_chat_template(messages, chat_template=template, tokenize=False, **options)

    def expected(self, template, messages, headers=True, only_final=False, tools=None):
        """By NeMo RL's rule: a message is the text that it adds to the chat before it."""
        text = self.render(template, messages, tools=tools)
        replies = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
        spans = []
        for i in replies[-1:] if only_final else replies:
            before = self.render(template, messages[:i], tools=tools, add_generation_prompt=not headers)
            after = self.render(template, messages[: i + 1], tools=tools)
            assert text.startswith(after)
            spans.append([len(os.path.commonprefix([before, after])), len(after)])
        if not text.rstrip("\n").endswith(EOS):
            text += EOS
            spans[-1][1] = len(text)
        front = "" if text.startswith(BOS) else BOS
        encoding = self.encoder.encode(front + text)
        spans = [(begin + len(front), end + len(front)) for begin, end in spans]
        mask = [int(any(begin < last and first < end for begin, end in spans)) for first, last in encoding.offsets]
        return {"text": front + text, "token_ids": encoding.ids, "token_loss_mask": mask}

    def trained_text(self, sample):
        runs = itertools.groupby(zip(sample["token_ids"], sample["token_loss_mask"], strict=True), key=lambda x: x[1])
        return [self.encoder.decode([token for token, _ in run], False) for trained, run in runs if trained]


@pytest.fixture(scope="module")
def oracle(build_dir, public_data, tmp_path_factory):
    return Oracle(build_dir, public_data, tmp_path_factory.mktemp("qwen"))


def read_template(public_data, name):
    if name.endswith(".yaml"):
        recipe = yaml.safe_load((public_data / "nemo-configs/examples/configs" / name).read_text())
        return recipe["policy"]["tokenizer"]["chat_template"]
    return (public_data / f"templates/{name}.jinja").read_text()


@pytest.mark.parametrize("name", [*TEMPLATES, "sft.yaml", "rm.yaml"])
def test_real_dialogues(oracle, public_data, pairs, name):
    template = read_template(public_data, name)
    chats = [{"messages": pair["chosen"]} for pair in pairs]
    # The generation prompt in rm.yaml has a misspelt token, so no reply begins with it.
    for headers in [True] if name == "rm.yaml" else [True, False]:
        samples = oracle.samples("sft", chats, template, f"++data.add_generation_prompt={not headers}")
        for chat, sample in zip(chats, samples, strict=True):
            assert sample.items() >= oracle.expected(template, chat["messages"], headers).items()
    for pair, sample in zip(pairs, oracle.samples("dpo", pairs, template), strict=True):
        for side, messages in pair.items():
            assert sample[side] == oracle.expected(template, messages, only_final=True)


@pytest.mark.parametrize("name", ["qwen2_5", "llama3_1"])
@pytest.mark.parametrize("headers", [True, False])
def test_calls_are_trained_and_their_results_are_not(oracle, public_data, name, headers):
    template = read_template(public_data, name)
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]
    chats = []
    for arguments in ({"a": 1}, {"b": 2}):
        call = {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"function": {"name": "f", "arguments": arguments}}],
        }
        question, answer = turns("Weather?", "Fine.")
        chats.append({"messages": [question, call, {"role": "tool", "content": "sunny"}, answer], "tools": tools})

    samples = oracle.samples("sft", chats, template, f"++data.add_generation_prompt={not headers}")

    for chat, sample in zip(chats, samples, strict=True):
        assert sample.items() >= oracle.expected(template, chat["messages"], headers, tools=tools).items()
        assert "null" not in sample["text"]
        assert "sunny" not in "".join(oracle.trained_text(sample))


def test_qwen3_keeps_the_reasoning_of_the_last_reply_alone(oracle, public_data):
    template = read_template(public_data, "qwen3")
    chat = turns("One?", "<think>\nHm.\n</think>\n\n1", "Two?", "<think>\nAh.\n</think>\n\n2")
    replies = ["1<|im_end|>\n", "<think>\nAh.\n</think>\n\n2<|im_end|>\n"]
    job = ("sft", [{"messages": chat}], template, "++data.add_bos=false")

    (sample,) = oracle.samples(*job)

    assert sample["token_ids"] == oracle.encoder.encode(oracle.render(template, chat)).ids
    assert oracle.trained_text(sample) == ["<|im_start|>assistant\n" + reply for reply in replies]
    assert oracle.trained_text(*oracle.samples(*job, "++data.add_generation_prompt=true")) == replies


def test_qwen3_without_thinking_leaves_the_empty_block_to_the_prompt(oracle, public_data):
    options = ("++data.add_generation_prompt=true", "++policy.tokenizer.chat_template_kwargs.enable_thinking=false")
    rows = [{"messages": turns("One?", "<b>1", "Two?", "2")}]
    (sample,) = oracle.samples("sft", rows, read_template(public_data, "qwen3"), *options)
    assert oracle.trained_text(sample) == ["<b>1<|im_end|>\n", "2<|im_end|>\n"]


TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]


def rollout_recipe(oracle, folder, template, row):
    (folder / "rows.jsonl").write_text(json.dumps(row))
    (folder / "chat.jinja").write_text(template)
    return {
        "grpo": {"val_period": 0},
        "policy": {"model_name": str(oracle.folder), "tokenizer": {"chat_template": str(folder / "chat.jinja")}},
        "data": {"train": {"dataset_name": "ResponseDataset", "data_path": str(folder / "rows.jsonl")}},
    }


@pytest.mark.parametrize(
    ("name", "role"), [("qwen2_5", "tool"), ("qwen2_5", "user"), ("llama3_1", "tool"), ("gemma3", "user")]
)
def test_the_turns_of_a_rollout_add_up_to_the_whole_chat(oracle, build_dir, public_data, tmp_path, name, role):
    """Whether a reply ended with its end token, or at a stop string."""
    template = re.sub(r"<\|eot_id\|>|<end_of_turn>", EOS, read_template(public_data, name))
    recipe = rollout_recipe(oracle, tmp_path, template, {"input": "Weather?", "output": "1"})
    replies = {"Let me see.": [oracle.encoder.token_to_id(EOS)], "And in Oslo?</call>": []}
    drawn = [oracle.encoder.encode(reply).ids + end for reply, end in replies.items()]
    observed = [{"role": role, "content": "Sun, 21 °C"}]
    steps = [{"reply": x, "last_token": ids[-1], "observed": observed} for x, ids in zip(replies, drawn, strict=True)]

    (added,) = ask(build_dir, "prompt_probe", [{"recipe": recipe, "tools": json.dumps(TOOLS), "turns": steps}])

    chat = turns("Weather?") + [x for reply in replies for x in ({"role": "assistant", "content": reply}, *observed)]
    expected = oracle.render(template, chat, tools=TOOLS, add_generation_prompt=True)
    assert oracle.encoder.decode(added[0] + drawn[0] + added[1] + drawn[1] + added[2], False) == expected


def test_qwen3_goes_on_after_reasoning_that_its_template_would_drop(oracle, build_dir, public_data, tmp_path):
    recipe = rollout_recipe(oracle, tmp_path, read_template(public_data, "qwen3"), {"input": "One?", "output": "1"})
    step = {"reply": "<think>\nHm.\n</think>\n\n1", "last_token": oracle.encoder.token_to_id(EOS)}
    (added,) = ask(build_dir, "prompt_probe", [{"recipe": recipe, "turns": [step | {"observed": turns("Two?")}]}])
    assert oracle.encoder.decode(added[1], False) == "\n<|im_start|>user\nTwo?<|im_end|>\n<|im_start|>assistant\n"


@pytest.mark.parametrize("own", [None, [{"type": "function", "function": {"name": "clock"}}]])
def test_preview_shows_a_rows_tools_or_else_its_environments(oracle, public_data, tmp_path, own):
    template = read_template(public_data, "qwen2_5")
    recipe = rollout_recipe(oracle, tmp_path, template, {"input": "Weather?", "tools": own})
    recipe["data"]["train"]["env_name"] = "mine"
    recipe["env"] = {"mine": {"command": "true", "tools": TOOLS}}
    (tmp_path / "job.yaml").write_text(json.dumps(recipe))
    shown = subprocess.run(
        [oracle.reins, "preview", tmp_path / "job.yaml", "--json"], check=True, stdout=subprocess.PIPE
    )
    expected = oracle.render(template, turns("Weather?"), tools=own or TOOLS, add_generation_prompt=True)
    assert json.loads(shown.stdout)["prompt"] == expected


def test_preview_marks_what_is_trained_on(oracle):
    template = "{% for message in messages %}{{ message.content }}\n{% endfor %}"
    chat, pair = {"messages": turns("Q", "A", "R", "B")}, {"prompt": "Q", "chosen": "A", "rejected": "B"}

    def shown(algorithm, row, *overrides):
        text = oracle.preview(algorithm, [row], template, "++data.add_bos=false", *overrides).decode()
        return text.replace(f"{oracle.folder}/rows.jsonl", "FILE").replace(EOS, "$")

    assert shown("sft", chat) == "--- FILE:1: 9 tokens, 5 trained on\nQ\n[[trained on: A\n]]R\n[[trained on: B\n$]]\n\n"
    assert "--- FILE:1, rejected: 5 tokens, 3 trained on\nQ\n[[trained on: B\n$]]\n" in shown("dpo", pair)
    assert "--- FILE:1, chosen: 5 tokens\nQ\nA\n$[[trained on: the score here]]\n" in shown("rm", pair)
    assert "B\n$[[masked" in shown("sft", chat, "++data.max_input_seq_length=9")


def test_an_evaluation_reads_a_file_that_is_one_array(build_dir, public_data, oracle, tmp_path):
    file = public_data / "math/math500_test.json"
    recipe = {
        "eval": {},
        "generation": {"model_name": str(oracle.folder)},
        "tokenizer": {"chat_template": None},
        "data": {"dataset_name": str(file), "problem_key": "problem", "solution_key": "answer", "repeat": 2},
    }
    (tmp_path / "eval.yaml").write_text(json.dumps(recipe))
    command = [build_dir / "bin/reins", "preview", tmp_path / "eval.yaml", "--json", "--count", "9999"]

    samples = map(json.loads, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines())

    expected = [(row["problem"], row["answer"]) for row in json.loads(file.read_text())]
    assert [(sample["prompt"], sample["ground_truth"]) for sample in samples] == expected * 2
