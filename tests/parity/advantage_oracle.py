"""NeMo RL's reward processing, advantages and evaluation scores, from their definitions, on padded tensors.

Per-token tensors are [samples, positions]. `tm` is the token mask, `sm` the sample mask, and `m` their product.
"""

import itertools
import math
from collections import Counter

import torch


def scale(reward, source_min, source_max, target_min, target_max):
    share = (reward.clamp(source_min, source_max) - source_min) / (source_max - source_min)
    return target_min + share * (target_max - target_min)


def stop_properly(reward, truncated, coefficient):
    return torch.where(truncated, reward * coefficient, reward)


def overlong_penalty(reward, length, max_response_length, buffer_length, penalty):
    return reward + (-(length - (max_response_length - buffer_length)) / buffer_length * penalty).clamp(max=0)


def sequence_errors(gen, prev, m):
    """NaN for a sample with no valid token."""
    return ((gen - prev).abs().exp() * m).sum(1) / m.sum(1)


def kl(a, b, estimator, input_clamp, output_clamp):
    d = b - a
    if input_clamp is not None:
        d = d.clamp(-input_clamp, input_clamp)
    value = {"k1": -d, "k2": d * d / 2, "k3": d.exp() - 1 - d}[estimator]
    return value if output_clamp is None else value.clamp(-output_clamp, output_clamp)


def baseline_and_std(reward, group, leave_one_out):
    baseline, std = reward.clone(), torch.zeros_like(reward)
    for i in range(len(reward)):
        members = group == group[i]
        if members.sum() == 1:
            continue
        members[i] = not leave_one_out
        peers = reward[members]
        baseline[i] = peers.mean()
        if peers.min() < peers.max():
            std[i] = peers.std()
    return baseline, std


def grpo(reward, group, leave_one_out, normalize):
    baseline, std = baseline_and_std(reward, group, leave_one_out)
    advantage = reward - baseline
    return torch.where(std > 0, advantage / (std + 1e-6), advantage) if normalize else advantage


def gdpo(parts, weights, group, leave_one_out, normalize):
    each = [grpo(parts[name], group, leave_one_out, normalize) for name in sorted(parts)]
    total = sum(weight * advantage for weight, advantage in zip(weights or [1] * len(each), each, strict=True))
    centred = total - total.mean()
    return centred / total.std() if len(total) > 1 and total.std() > 0 else centred


def whiten_biased(advantage, m):
    valid = advantage[m > 0]
    return (advantage - valid.mean()) / valid.var(correction=0).clamp(min=1e-8).sqrt()


def reinforce_plus_plus(reward, group, minus_baseline, kl_cost, m):
    if minus_baseline:
        reward = reward - baseline_and_std(reward, group, leave_one_out=False)[0]
    return whiten_biased(reward[:, None] - kl_cost, m)


def raw_reward(reward, normalize, m):
    advantage = reward[:, None].expand_as(m)
    return whiten_biased(advantage, m) if normalize else advantage


def _gae_sums(token_reward, value, m, gamma, lambdas):
    """As a sum over later tokens, which the usual recursion must equal."""
    result = torch.zeros_like(value)
    for i, lam in enumerate(lambdas):
        visited = m[i].nonzero()[:, 0]
        v = value[i, visited]
        delta = token_reward[i, visited] + gamma * torch.cat([v[1:], v.new_zeros(min(len(v), 1))]) - v
        for place, t in enumerate(visited):
            result[i, t] = sum((gamma * lam) ** ahead * later for ahead, later in enumerate(delta[place:]))
    return result


def gae(reward, kl_cost, value, m, config):
    """Returns the advantages and the returns."""
    token_reward = -kl_cost
    for i, row in enumerate(m):
        if row.any():
            token_reward[i, row.nonzero()[-1]] += reward[i]

    def or_default(name):
        return [config["gae_lambda"] if config[name] is None else config[name]] * len(m)

    policy_lambdas = or_default("gae_lambda_policy")
    if (alpha := config["length_adaptive_alpha"]) > 0:
        policy_lambdas = [1 - 1 / max(alpha * length, 1) for length in m.sum(1).tolist()]
    returns = _gae_sums(token_reward, value, m, config["gae_gamma"], or_default("gae_lambda_value")) + value
    advantage = _gae_sums(token_reward, value, m, config["gae_gamma"], policy_lambdas)
    if config["normalize_advantages"]:
        valid = advantage[m > 0]
        advantage = (advantage - valid.mean()) / (valid.var() + 1e-8).sqrt()
    return advantage * m, returns


def pass_at_k(rewards, k):
    n, c = len(rewards), round(sum(rewards))
    return 1 - math.comb(n - c, k) / math.comb(n, k)


def cons_at_k(answers, rewards, k):
    # Counter keeps the order of first sight, and most_common breaks ties by it.
    winners = [Counter(subset).most_common(1)[0][0] for subset in itertools.combinations(answers, k)]
    return sum(rewards[answers.index(winner)] == 1 for winner in winners) / len(winners)
