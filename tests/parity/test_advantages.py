"""Reward processing, every advantage estimator and the evaluation scores, from recipe keys to numbers."""

import math
import random

import pytest
import torch

from tests.parity import advantage_oracle as oracle
from tests.support.probes import ask

CASES = 60
MOST_TOKENS = 9
PARTS = ("reward/integer", "reward/correctness", "reward/format")


def random_recipe(rng, estimator):
    def maybe(value):
        return rng.choice([None, value])

    def coin():
        return rng.random() < 0.5

    section = {
        "reward_scaling": {"enabled": coin(), "source_min": 0, "source_max": 1.5, "target_min": -1, "target_max": 2},
        "reward_shaping": {
            "enabled": coin(),
            "stop_properly_penalty_coef": maybe(rng.choice([0, 0.25])),
            "max_response_length": 7,
            "overlong_buffer_length": rng.choice([1, 4]),
            "overlong_buffer_penalty": 0.5,
        },
        "overlong_filtering": coin(),
        "seq_logprob_error_threshold": maybe(1.3),
    }
    if estimator in ("gae", "raw_reward"):
        algorithm = "ppo"
        section["skip_reference_policy_logprobs_calculation"] = False
        section["adv_estimator"] = {
            "normalize_advantages": coin(),
            "gae_gamma": rng.choice([1, 0.9]),
            "gae_lambda": rng.choice([0, 0.95, 1]),
            "gae_lambda_value": maybe(0.8),
            "gae_lambda_policy": maybe(0.6),
            "length_adaptive_alpha": rng.choice([0, 0, 0.4]),
        }
    else:
        algorithm = "grpo"
        section |= {"advantage_clip_low": maybe(-0.7), "advantage_clip_high": maybe(0.9)}
        section["adv_estimator"] = {
            name: coin() for name in ("normalize_rewards", "use_leave_one_out_baseline", "minus_baseline")
        }
    section["adv_estimator"]["name"] = estimator
    if estimator == "gdpo":
        section["adv_estimator"]["reward_weights"] = maybe([2, 0.5, 1])
    loss = {
        "use_kl_in_reward": estimator in ("gae", "reinforce_plus_plus") and coin(),
        "reference_policy_kl_penalty": 0.1,
        "reference_policy_kl_type": rng.choice(["k1", "k2", "k3"]),
        "kl_input_clamp_value": maybe(1.0),
        "kl_output_clamp_value": maybe(0.4),
    }
    data = {"dataset_name": "arithmetic", "env_name": "math_multi_reward" if estimator == "gdpo" else "math"}
    return section, {algorithm: section, "loss_fn": loss, "policy": {"model_name": "any"}, "data": {"train": data}}


class Case:
    """Uneven groups, with empty and masked samples, and with gaps in the token mask."""

    def __init__(self, seed, estimator):
        rng = random.Random(seed)
        torch.manual_seed(seed)
        self.section, self.recipe = random_recipe(rng, estimator)
        self.group = torch.tensor([group for group in range(6) for _ in range(rng.randint(1, 6))])
        count = len(self.group)
        self.length = torch.randint(0, MOST_TOKENS + 1, (count,))
        self.present = torch.arange(MOST_TOKENS) < self.length[:, None]
        self.truncated = torch.rand(count) < 0.2

        def rewards():
            return torch.randint(0, 2, (count,)).double() if seed % 2 else torch.randint(-2, 9, (count,)).double() / 4

        def noise(size):
            return (size * torch.randn(count, MOST_TOKENS)).double()

        self.per_sample = {name: rewards() for name in ("reward", *PARTS)}
        self.per_sample["sample_mask"] = (torch.rand(count) < 0.9).double()
        self.per_token = {
            "token_mask": ((torch.rand(count, MOST_TOKENS) < 0.8) & self.present).double(),
            "generation_log_prob": noise(0.15) - 3,
            "previous_log_prob": noise(0.15) - 3,
            "reference_log_prob": noise(1) - 3,
            "previous_value": noise(1),
        }

    def request(self):
        return {
            "recipe": self.recipe,
            "groups": self.group.tolist(),
            "lengths": self.length.tolist(),
            "truncated": self.truncated.tolist(),
            "per_sample": {name: column.tolist() for name, column in self.per_sample.items()},
            "per_token": {name: column[self.present].tolist() for name, column in self.per_token.items()},
        }

    def rewards(self):
        rewards = {name: self.per_sample[name] for name in ("reward", *PARTS)}
        scaling, shaping = dict(self.section["reward_scaling"]), self.section["reward_shaping"]
        if scaling.pop("enabled"):
            rewards = {name: oracle.scale(column, **scaling) for name, column in rewards.items()}
        if shaping["enabled"] and shaping["stop_properly_penalty_coef"] is not None:
            rewards["reward"] = oracle.stop_properly(
                rewards["reward"], self.truncated, shaping["stop_properly_penalty_coef"]
            )
        elif shaping["enabled"]:
            limits = (
                shaping[key] for key in ("max_response_length", "overlong_buffer_length", "overlong_buffer_penalty")
            )
            rewards["reward"] = oracle.overlong_penalty(rewards["reward"], self.length, *limits)
        return rewards

    def sample_mask_and_metrics(self, reward):
        tm, gen, prev = (self.per_token[name] for name in ("token_mask", "generation_log_prob", "previous_log_prob"))
        sm = self.per_sample["sample_mask"] * ~(self.truncated & self.section["overlong_filtering"])
        errors = oracle.sequence_errors(gen, prev, tm * sm[:, None])
        masked = errors > (self.section["seq_logprob_error_threshold"] or math.inf)
        metrics = {
            "num_masked_seqs_by_logprob_error": masked.sum().item(),
            "masked_correct_pct": (reward[masked] == 1).double().mean().nan_to_num().item(),
        }
        for suffix, kept in ("", ~errors.isnan()), ("_after_mask", ~errors.isnan() & ~masked):
            for name in "min", "mean", "max":
                metrics[f"{name}_seq_mult_prob_error{suffix}"] = getattr(errors[kept], name)().item()
        return sm * ~masked, metrics

    def kl_cost(self):
        loss = self.recipe["loss_fn"]
        settings = (loss[key] for key in ("reference_policy_kl_type", "kl_input_clamp_value", "kl_output_clamp_value"))
        kl = oracle.kl(self.per_token["previous_log_prob"], self.per_token["reference_log_prob"], *settings)
        return kl * loss["reference_policy_kl_penalty"] * loss["use_kl_in_reward"]

    def advantages_and_returns(self, rewards, m):
        config, reward = self.section["adv_estimator"], rewards["reward"]
        if config["name"] == "gae":
            return oracle.gae(reward, self.kl_cost(), self.per_token["previous_value"], m, config)
        if config["name"] == "raw_reward":
            return oracle.raw_reward(reward, config["normalize_advantages"], m), None
        grouping = self.group, config["use_leave_one_out_baseline"], config["normalize_rewards"]
        if config["name"] == "grpo":
            advantage = oracle.grpo(reward, *grouping)[:, None]
        elif config["name"] == "gdpo":
            advantage = oracle.gdpo({name: rewards[name] for name in PARTS}, config["reward_weights"], *grouping)[
                :, None
            ]
        else:
            advantage = oracle.reinforce_plus_plus(reward, self.group, config["minus_baseline"], self.kl_cost(), m)
        low, high = self.section["advantage_clip_low"] or -math.inf, self.section["advantage_clip_high"] or math.inf
        return advantage.expand_as(m).clamp(low, high), None


@pytest.mark.parametrize("estimator", ["grpo", "gdpo", "reinforce_plus_plus", "gae", "raw_reward"])
def test_rewards_masks_and_advantages(build_dir, estimator):
    def close(expected):  # Reins keeps its columns in float32.
        return pytest.approx(expected.tolist(), rel=2e-5, abs=2e-5)

    cases = [Case(seed, estimator) for seed in range(CASES)]
    masked = 0
    for case, ours in zip(cases, ask(build_dir, "advantage_probe", [case.request() for case in cases]), strict=True):
        rewards = case.rewards()
        sm, metrics = case.sample_mask_and_metrics(rewards["reward"])
        m = case.per_token["token_mask"] * sm[:, None]
        advantages, returns = case.advantages_and_returns(rewards, m)

        for name, column in (rewards | {"sample_mask": sm}).items():
            assert ours["per_sample"][name] == close(column), (name, case.recipe)
        assert ours["metrics"] == pytest.approx(metrics, rel=1e-5), case.recipe
        assert ours["per_token"]["advantage"] == close(advantages[case.present]), case.recipe
        if returns is not None:
            assert ours["per_token"]["return"] == close((returns * m)[case.present]), case.recipe
        masked += metrics["num_masked_seqs_by_logprob_error"]
    assert masked > 10


def scores(build_dir, cases):
    requests = [{"answers": answers, "correct": correct, "k": k} for answers, correct, k in cases]
    return ask(build_dir, "advantage_probe", requests)


def test_pass_and_cons_at_k_equal_the_mean_over_every_subset(build_dir):
    rng = random.Random(0)
    cases = []
    for _ in range(400):
        n = rng.randint(1, 11)
        answers = rng.choices([None, "", "1", "1.0", "2", "3"][: rng.randint(1, 6)], k=n)
        cases.append((answers, [rng.random() < 0.5 for _ in answers], rng.randint(1, n)))
    for n, k in (60, 3), (60, 58), (200, 2), (200, 199), (300, 300), (1000, 1):
        answers = rng.choices("abcd", k=n)
        cases.append((answers, [answer in "ab" for answer in answers], k))

    for (answers, correct, k), ours in zip(cases, scores(build_dir, cases), strict=True):
        assert ours == pytest.approx([oracle.pass_at_k(correct, k), oracle.cons_at_k(answers, correct, k)], abs=1e-9)


def test_cons_at_k_where_the_subsets_are_too_many_to_list(build_dir):
    n, k, right = 1024, 511, 520
    two = random.Random(0).sample(["a"] * right + ["b"] * (n - right), n)
    majorities = sum(math.comb(right, votes) * math.comb(n - right, k - votes) for votes in range(k // 2 + 1, k + 1))
    # Some answer wins every subset, ties included.
    many = random.Random(1).choices("abcdefgh", k=n)
    cases = [(two, [answer == "a" for answer in two], k)]
    cases += [(many, [answer == winner for answer in many], 100) for winner in "abcdefgh"]

    first, *shares = (cons for _, cons in scores(build_dir, cases))

    assert first == pytest.approx(majorities / math.comb(n, k), abs=1e-9)
    assert sum(shares) == pytest.approx(1, abs=1e-8)
