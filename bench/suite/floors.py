"""The least time that an H100 could spend on a step, in bfloat16.

Only matrix products, attention and the memory that decoding reads are counted, each at the card's measured ceiling. A
prompt runs once for its group, and the output projection runs on response tokens alone. This shares no code with the
floor that `reins check` prints, so each checks the other.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from bench.suite.workloads import Shape, Workload

FLOPS_PER_SECOND = 704e12
BYTES_PER_SECOND = 3.04e12
BYTES_PER_VALUE = 2
TRAINING_PASSES = 3  # Forward, and backward to the inputs and to the weights.

Phases = dict[str, float]  # Seconds of "generation", "scoring" and "training".


@dataclass(frozen=True)
class Work:
    """A model, and the tokens of one step."""

    shape: Shape
    workload: Workload
    lengths: Sequence[int]

    def forward(self, vocabulary: bool = True) -> float:
        """One pass over the step. A critic or a reward model has no `vocabulary` to project to."""
        weights = self._layer_weights + (self._output_weights if vocabulary else 0)
        prompt = self.workload.prompt_tokens
        attended = sum(length * (prompt + length / 2) for length in self.lengths)
        flops = 2 * weights * sum(self.lengths) + self._flops_per_attended_token * attended
        return self._prefill() + flops / FLOPS_PER_SECOND

    def generation(self) -> float:
        weights = self._layer_weights + self._output_weights
        reading_weights = BYTES_PER_VALUE * weights / BYTES_PER_SECOND
        ends = sorted(self.lengths, reverse=True)
        products = sum(
            (end - next_end) * max(reading_weights, 2 * weights * live / FLOPS_PER_SECOND)
            for live, (end, next_end) in enumerate(zip(ends, [*ends[1:], 0], strict=True), start=1)
        )
        size = self.workload.generations
        group_steps = sum(max(self.lengths[first : first + size]) for first in range(0, len(self.lengths), size))
        tokens_read = group_steps * self.workload.prompt_tokens + sum(n * (n - 1) / 2 for n in self.lengths)
        cached_values = 2 * self._over_layers("num_key_value_heads")
        return self._prefill() + products + tokens_read * cached_values * BYTES_PER_VALUE / BYTES_PER_SECOND

    def _prefill(self) -> float:
        tokens = self.workload.prompt_tokens
        flops_per_token = 2 * self._layer_weights + self._flops_per_attended_token * tokens / 2
        return self.workload.prompts * tokens * flops_per_token / FLOPS_PER_SECOND

    def _over_layers(self, heads: str) -> int:
        head = self.shape.get("head_dim") or self.shape["hidden_size"] // self.shape["num_attention_heads"]
        return int(self.shape["num_hidden_layers"] * self.shape[heads] * head)

    @property
    def _layer_weights(self) -> int:
        attention = 2 * (self._over_layers("num_attention_heads") + self._over_layers("num_key_value_heads"))
        mlp = 3 * self.shape["num_hidden_layers"] * self.shape["intermediate_size"]
        return int(self.shape["hidden_size"] * (attention + mlp))

    @property
    def _output_weights(self) -> int:
        return int(self.shape["hidden_size"] * self.shape["vocab_size"])

    @property
    def _flops_per_attended_token(self) -> int:
        return 4 * self._over_layers("num_attention_heads")


def grpo(work: Work, lora: bool = False) -> Phases:
    passes = TRAINING_PASSES - 1 if lora else TRAINING_PASSES  # Frozen weights need no gradient.
    return {"generation": work.generation(), "scoring": work.forward(), "training": passes * work.forward()}


def ppo(work: Work, epochs: int, batches: int) -> Phases:
    """With no reference model. The first of an epoch's `batches` can take its old log-probs from its training pass."""
    policy, critic = work.forward(), work.forward(vocabulary=False)
    return {
        "generation": work.generation(),
        "scoring": critic + policy * (batches - 1) / batches,
        "training": epochs * TRAINING_PASSES * (policy + critic),
    }


def distillation(student: Work, teacher: Work) -> Phases:
    return grpo(student) | {"scoring": teacher.forward()}


def supervised(algorithm: str, work: Work) -> Phases:
    forward = work.forward(vocabulary=algorithm != "rm")
    return {"scoring": forward if algorithm == "dpo" else 0, "training": TRAINING_PASSES * forward}
