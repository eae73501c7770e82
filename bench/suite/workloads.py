"""The model shapes and step sizes that are timed."""

import math
from dataclasses import dataclass, fields
from pathlib import Path
from statistics import NormalDist
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[2]

Shape = dict[str, Any]  # The fields of a config.json.


@dataclass(frozen=True)
class Workload:
    """One step. The fields are those of a recipe's `bench` section."""

    prompts: int
    generations: int
    prompt_tokens: int
    median: int
    sigma: float
    cap: int

    @property
    def samples(self) -> int:
        return self.prompts * self.generations

    @property
    def longest_sample(self) -> int:
        return self.prompt_tokens + self.cap

    def lengths(self) -> list[int]:
        """Each response's length, group by group, as spec/workload.h defines them."""
        spread = (NormalDist(0, 1).inv_cdf(share) * self.sigma for share in self._shares())
        return [min(max(round(self.median * math.exp(deviation)), 8), self.cap) for deviation in spread]

    @property
    def stop_chance(self) -> float:
        """The chance of stopping at each token that gives the median."""
        return 1 - math.pow(0.5, 1 / self.median)

    def lengths_by_chance(self) -> list[int]:
        """The lengths to expect where each token ends its response with `stop_chance`."""
        return [min(math.ceil(-self.median * math.log2(share)), self.cap) for share in self._shares()]

    def toy(self) -> "Workload":
        return Workload(min(self.prompts, 4), min(self.generations, 2), 16, 8, self.sigma, 16 if self.sigma else 8)

    def _shares(self) -> list[float]:
        return [(sample * 197 % self.samples + 0.5) / self.samples for sample in range(self.samples)]


def fixed_lengths(prompts: int, prompt_tokens: int, response_tokens: int) -> Workload:
    return Workload(prompts, 1, prompt_tokens, response_tokens, 0, response_tokens)


def recipe_file(name: str) -> Path:
    return ROOT / "configs" / "bench" / f"{name}.yaml"


def _reference(name: str) -> tuple[Shape, Workload]:
    section = yaml.safe_load(recipe_file(name).read_text())["bench"]
    return section["model"], Workload(**{field.name: section[field.name] for field in fields(Workload)})


def _shape(family: str, vocab: int, widths: tuple[int, int], layers: int, heads: tuple[int, int, int]) -> Shape:
    return {
        "model_type": family,
        "vocab_size": vocab,
        "num_hidden_layers": layers,
        **dict(zip(("hidden_size", "intermediate_size"), widths, strict=True)),
        **dict(zip(("num_attention_heads", "num_key_value_heads", "head_dim"), heads, strict=True)),
        "max_position_embeddings": 32768,
        "tie_word_embeddings": True,
    }


QWEN_1_5B, SHORT = _reference("short")
QWEN_0_6B, CONTEXT = _reference("context")
_, LONG = _reference("long")

SHAPES = {
    "Qwen2.5-1.5B": QWEN_1_5B,
    "Qwen2.5-7B": _shape("qwen2", 152064, (3584, 18944), 28, (28, 4, 128)) | {"tie_word_embeddings": False},
    "Qwen3-0.6B": QWEN_0_6B,
    "Qwen3-1.7B": _shape("qwen3", 151936, (2048, 6144), 28, (16, 8, 128)),
    "Llama-3.2-1B": _shape("llama", 128256, (2048, 8192), 16, (32, 8, 64)),
    "Llama-3.2-3B": _shape("llama", 128256, (3072, 8192), 28, (24, 8, 128)),
}


def toy_shape(shape: Shape) -> Shape:
    return shape | _shape(shape["model_type"], 512, (64, 128), 2, (2, 1, 64))
