"""A tokenizer of any size in which each word is one token, and rows with exact lengths in those tokens."""

import itertools
import json
import random
import string
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bench.suite.workloads import Workload

Row = dict[str, Any]

END, PAD = "<|end|>", "<|pad|>"
SPECIAL_TOKENS = (END, PAD, "<|user|>", "<|assistant|>")
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ '<|' + message.role + '|>' + message.content + '<|end|>' }}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
TEMPLATE_TOKENS_IN_PROMPT = 3
TEMPLATE_TOKENS_IN_REPLY = 1
FIRST_WORD_ID = 256 + len(SPECIAL_TOKENS)
SPACE = "\u0120"  # As byte-level BPE writes it.


def words(vocab_size: int) -> list[str]:
    """Shortest first, so that each is an earlier one and a letter."""
    spellings = (itertools.product(string.ascii_lowercase, repeat=letters) for letters in itertools.count(1))
    return list(map("".join, itertools.islice(itertools.chain.from_iterable(spellings), vocab_size - FIRST_WORD_ID)))


def write_tokenizer(folder: Path, vocab_size: int) -> None:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    spelled = [SPACE + word for word in words(vocab_size)]
    tokens = [*SPECIAL_TOKENS, *sorted(pre_tokenizers.ByteLevel.alphabet()), *spelled]
    merges = [(token[:-1], token[-1]) for token in spelled]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(SPECIAL_TOKENS))
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END, "pad_token": PAD}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": CHAT_TEMPLATE}))


class Writer:
    """Makes rows that both Reins and TRL read. Lengths count the template's tokens."""

    def __init__(self, vocab_size: int) -> None:
        self._words = words(vocab_size)
        self._random = random.Random(0)

    def questions(self, prompt_lengths: Iterable[int]) -> Iterator[Row]:
        for tokens in prompt_lengths:
            yield {"prompt": self._prompt(tokens), "answer": "1"}

    def chats(self, workload: Workload, steps: int) -> Iterator[Row]:
        for tokens in workload.lengths() * steps:
            yield {"messages": self._prompt(workload.prompt_tokens) + self._reply(tokens)}

    def pairs(self, workload: Workload, steps: int) -> Iterator[Row]:
        lengths = workload.lengths() * steps
        for chosen, rejected in zip(lengths[::2], lengths[1::2], strict=True):
            prompt = self._prompt(workload.prompt_tokens)
            yield {"prompt": prompt, "chosen": self._reply(chosen), "rejected": self._reply(rejected)}

    def _prompt(self, tokens: int) -> list[Row]:
        return self._message("user", tokens - TEMPLATE_TOKENS_IN_PROMPT)

    def _reply(self, tokens: int) -> list[Row]:
        return self._message("assistant", tokens - TEMPLATE_TOKENS_IN_REPLY)

    def _message(self, role: str, count: int) -> list[Row]:
        return [{"role": role, "content": " " + " ".join(self._random.choices(self._words, k=count))}]


def write_rows(file: Path, rows: Iterable[Row]) -> Path:
    with file.open("w") as lines:
        lines.writelines(json.dumps(row) + "\n" for row in rows)
    return file
