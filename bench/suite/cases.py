"""Every case: what it times, how long that takes, and what it should reach."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from bench.suite import overheads, peers, step_times, tokenizing
from bench.suite.session import POLICY, STUDENT, Figures, Session
from bench.suite.workloads import CONTEXT, LONG, SHORT, Workload, fixed_lengths

PEER_SUFFIX = "-trl"


@dataclass(frozen=True)
class Target:
    figure: str
    bound: float
    unit: str  # As it is written after the number.
    at_least: bool = False

    def met_by(self, value: float) -> bool:
        return value >= self.bound if self.at_least else value <= self.bound


@dataclass(frozen=True)
class Case:
    name: str
    group: str
    about: str
    expected_seconds: int  # On an H100's host, or for the group `cpu` on two cores.
    measure: Callable[[Session], Figures]
    targets: Sequence[Target] = ()
    reads_weights: bool = False


def _seconds(bound: float, figure: str = "step_seconds") -> Target:
    return Target(figure, bound, " s")


def _over_floor(bound: float) -> Target:
    return Target("over_floor", bound, "x floor")


TWICE_TRL = Target("speedup", 2, "x TRL", at_least=True)
GOOD_ESTIMATES = [
    Target("time_error_percent", 30, "% off the time's estimate"),
    Target("memory_error_percent", 15, "% off the memory's"),
]


def _sizes(workload: Workload) -> str:
    lengths = f"median {workload.median:,}, cap {workload.cap:,}" if workload.sigma else f"{workload.cap:,}"
    return f"{workload.prompts:,} x {workload.generations}; prompt {workload.prompt_tokens:,}; response {lengths}"


def _bench(
    name: str,
    group: str,
    expected_seconds: int,
    target: Target | None,
    model: str = POLICY,
    workload: Workload = SHORT,
    steps: int = 2,
    recipe: str = "short",
    overrides: Sequence[str] = (),
    note: str = "",
) -> Case:
    measure = partial(step_times.grpo, recipe=recipe, model=model, workload=workload, steps=steps, overrides=overrides)
    about = "; ".join(filter(None, (model, _sizes(workload), note)))
    targets = [target] if target else []
    return Case(name, group, about, expected_seconds, measure, targets + (GOOD_ESTIMATES if group == "shapes" else []))


def _grpo_peer(name: str, group: str, expected_seconds: int, steps: int) -> Case:
    measure = partial(peers.grpo, workload=name, steps=steps)
    return Case(name + PEER_SUFFIX, group, "The script that --peer names", expected_seconds, measure)


def _on_weights(
    name: str, group: str, about: str, expected_seconds: int, measure: Callable[[Session], Figures], *targets: Target
) -> Case:
    return Case(name, group, about, expected_seconds, measure, targets, reads_weights=True)


def _pairs(algorithm: str, trainer: str) -> list[Case]:
    ours = partial(step_times.supervised, algorithm=algorithm, workload=PAIRS, steps=3)
    theirs = partial(peers.pairs, trainer=trainer, workload=PAIRS, steps=2)
    return [
        _on_weights(algorithm, "algorithms", f"{POLICY}; {_sizes(PAIRS)}", 8, ours, TWICE_TRL),
        _on_weights(algorithm + PEER_SUFFIX, "algorithms", f"TRL's {trainer}Trainer", 30, theirs),
    ]


PAIRS = Workload(64, 2, 256, 256, 0.5, 768)
DISTILLED = fixed_lengths(128, 128, 128)
PPO_GROUPS = Workload(32, 8, 128, 128, 1, 256)
PPO_GSM8K = Workload(1024, 1, 128, 256, 1, 512)
VARIED = Workload(4, 4, 512, 8, 1, 32)

WEIGHTS = Case("weights", "", "Random weights, made once", 25, lambda session: {"folder": str(session.weights(POLICY))})

CASES = [
    _bench("short", "grpo", 24, _seconds(7), steps=3),
    _bench("long", "grpo", 70, _seconds(30), workload=LONG, recipe="long"),
    _bench("context", "grpo", 12, _seconds(2.7), STUDENT, CONTEXT, steps=3, recipe="context"),
    _bench("llama-1b", "shapes", 14, _over_floor(2), "Llama-3.2-1B"),
    _bench("llama-3b", "shapes", 31, _over_floor(2), "Llama-3.2-3B"),
    _bench("one-response", "shapes", 20, _over_floor(2), workload=replace(SHORT, prompts=512, generations=1)),
    _bench("top-p", "shapes", 19, _over_floor(2), overrides=["policy.generation.top_p=0.9"], note="top-p 0.9"),
    _bench("qwen3-1.7b", "shapes", 14, _over_floor(2), "Qwen3-1.7B", Workload(24, 12, 600, 200, 0.6, 800)),
    _on_weights(
        "sft",
        "algorithms",
        f"{POLICY}; 512 samples of 1,024 tokens, 1,020 of them trained",
        24,
        partial(step_times.supervised, algorithm="sft", workload=fixed_lengths(512, 4, 1020), steps=2),
        Target("tokens_per_second", 59_000, " tokens/s", at_least=True),
    ),
    *_pairs("dpo", "DPO"),
    *_pairs("rm", "Reward"),
    _on_weights(
        "distillation",
        "algorithms",
        f"{POLICY} into {STUDENT}; {_sizes(DISTILLED)}",
        7,
        partial(step_times.distillation, workload=DISTILLED, steps=3),
        TWICE_TRL,
    ),
    _on_weights(
        "distillation" + PEER_SUFFIX,
        "algorithms",
        "TRL's DistillationTrainer, whose divergence is over the whole vocabulary",
        45,
        partial(peers.distillation, workload=DISTILLED, steps=2),
    ),
    _on_weights(
        "ppo",
        "algorithms",
        f"{POLICY}; {_sizes(PPO_GROUPS)}; 2 epochs",
        12,
        partial(step_times.ppo, workload=PPO_GROUPS, steps=2, epochs=2, batches=1),
        _over_floor(1.7),
    ),
    _on_weights(
        "ppo-gsm8k",
        "algorithms",
        f"{POLICY}; {_sizes(PPO_GSM8K)}; 4 batches",
        52,
        partial(step_times.ppo, workload=PPO_GSM8K, steps=2, epochs=1, batches=4),
        _seconds(27),
        _over_floor(1.7),
    ),
    _bench("lora-7b", "fits", 25, None, "Qwen2.5-7B", steps=1, overrides=[step_times.LORA], note="LoRA"),
    _on_weights(
        "sft-32k",
        "fits",
        f"{POLICY}; one sample of 32,768 tokens",
        9,
        partial(step_times.supervised, algorithm="sft", workload=fixed_lengths(1, 4, 32764), steps=2),
    ),
    _on_weights(
        "launch",
        "overheads",
        f"Launch to first token; {POLICY}, from cached files",
        12,
        overheads.launch,
        _seconds(5, "first_token_seconds"),
    ),
    _on_weights(
        "memory",
        "overheads",
        f"Memory over 200 GRPO steps; {STUDENT}; prompts of 4 to 512 tokens, responses of 1 to 32",
        20,
        partial(overheads.memory, workload=VARIED),
        Target("largest_growth_percent", 2, "%"),
    ),
    _on_weights(
        "checkpoint",
        "overheads",
        f"The pause for a checkpoint; SFT of {POLICY}",
        40,
        overheads.checkpoint,
        _seconds(1, "longest_pause_seconds"),
    ),
    _grpo_peer("short", "grpo-trl", 175, steps=2),
    _grpo_peer("context", "grpo-trl", 125, steps=1),
    Case("quickstart", "cpu", "`configs/quickstart.yaml`", 45, partial(step_times.quickstart, steps=3), [TWICE_TRL]),
    Case("quickstart" + PEER_SUFFIX, "cpu", "TRL's GRPOTrainer", 180, partial(peers.quickstart, steps=3)),
    Case(
        "tokenizer",
        "cpu",
        "The quickstart's tokenizer, against `tokenizers`",
        15,
        tokenizing.tokenizer,
        [Target("least_speedup", 1, "x `tokenizers`", at_least=True)],
    ),
    _bench("long-async", "slow", 220, None, workload=LONG, steps=10, recipe="long_async", note="age limit 4"),
    _grpo_peer("long", "slow", 450, steps=1),
]


def select(names: Sequence[str]) -> list[Case]:
    """The cases that these case names, group names or `all` stand for, in the order given, each once."""
    chosen: dict[str, Case] = {}
    for name in names:
        found = {case.name: case for case in CASES if name in (case.name, case.group, "all")}
        if not found:
            known = dict.fromkeys(["all", *(case.group for case in CASES), *(case.name for case in CASES)])
            raise ValueError(f"there is no case or group {name!r}; choose from {', '.join(known)}")
        chosen |= found
    return list(chosen.values())
