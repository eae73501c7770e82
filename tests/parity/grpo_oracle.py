"""NeMo RL's GRPO loss on a transformers model, one sequence at a time, with nothing shared or fused."""

import torch
from transformers import TopKLogitsWarper, TopPLogitsWarper

DEFAULT_LOSS = {
    "ratio_clip_min": 0.2,
    "ratio_clip_max": 0.2,
    "ratio_clip_c": None,
    "token_level_loss": True,
    "use_importance_sampling_correction": False,
    "kl_penalty": 0.01,
    "kl_estimator": 3,
    "kl_input_clamp": 20.0,
    "kl_output_clamp": 10.0,
    "use_on_policy_kl_approximation": False,
}
DEFAULT_SAMPLING = {"temperature": 1.0, "top_p": 1.0, "top_k": 0}


def log_probs(model, prompt, tokens, sampling=DEFAULT_SAMPLING):
    """The log-probs of `tokens` after `prompt`: with top-k and top-p, and without."""
    ids = torch.tensor([prompt + tokens], device=model.device)
    targets = ids[0, len(prompt) :, None]
    logits = model(ids[:, :-1], logits_to_keep=len(tokens)).logits[0].float() / sampling["temperature"]
    kept = logits.detach()
    if sampling["top_k"]:
        kept = TopKLogitsWarper(sampling["top_k"])(ids, kept)
    if sampling["top_p"] < 1:
        kept = TopPLogitsWarper(sampling["top_p"])(ids, kept)
    cut = kept.isinf().scatter(1, targets, False)
    return [x.log_softmax(1).gather(1, targets)[:, 0] for x in (logits.masked_fill(cut, -torch.inf), logits)]


def kl_estimate(estimator, log_ratio):
    return {1: -log_ratio, 2: log_ratio**2 / 2, 3: log_ratio.exp() - 1 - log_ratio}[estimator]


def loss_and_metrics(model, job):
    """Returns the loss, the metrics, and every token's log-prob."""
    settings = job["loss"]
    scored = [log_probs(model, job["prompts"][prompt], tokens, job["sampling"]) for prompt, tokens in job["samples"]]
    cur, unfiltered = (torch.cat(column) for column in zip(*scored, strict=True))
    columns = {name: torch.tensor(values, device=cur.device) for name, values in job["per_token"].items()}
    gen, ref, advantage = columns["generation_log_prob"], columns["reference_log_prob"], columns["advantage"]
    prev = columns.get("previous_log_prob", cur.detach())

    lengths = [len(tokens) for _, tokens in job["samples"]]
    token_masks = columns["token_mask"].split(lengths)
    sample_mask = job["per_sample"]["sample_mask"]
    mask = torch.cat([tm * sm for tm, sm in zip(token_masks, sample_mask, strict=True)])

    def token_mean(x):
        return (x * mask).sum() / mask.sum()

    def sequence_mean(x):
        rows = zip(x.split(lengths), token_masks, sample_mask, strict=True)
        return sum(sm * (row * tm).sum() / (tm.sum() + 1e-8) for row, tm, sm in rows) / sum(sample_mask)

    reduce = token_mean if settings["token_level_loss"] else sequence_mean

    ratio = (cur - prev).exp()
    clipped = ratio.clamp(1 - settings["ratio_clip_min"], 1 + settings["ratio_clip_max"])
    surrogate = torch.max(-advantage * ratio, -advantage * clipped)
    if settings["ratio_clip_c"]:
        surrogate = torch.where(advantage < 0, torch.min(surrogate, -advantage * settings["ratio_clip_c"]), surrogate)
    importance = (prev - gen).exp()
    if settings["use_importance_sampling_correction"]:
        surrogate = surrogate * importance

    difference = ref - unfiltered
    weight = (unfiltered - (gen if settings["use_on_policy_kl_approximation"] else unfiltered.detach())).exp()
    if bound := settings["kl_input_clamp"]:
        weight = torch.where(difference.abs() > bound, weight.detach(), weight)
        difference = difference.clamp(-bound, bound)
    kl = kl_estimate(settings["kl_estimator"], difference) * weight
    if bound := settings["kl_output_clamp"]:
        kl = kl.clamp(-bound, bound)

    loss = reduce(surrogate) + settings["kl_penalty"] * reduce(kl)
    mixture = ((prev.exp() + gen.exp()) / 2).log()
    metrics = {
        "loss": loss,
        "kl_penalty": reduce(kl) * (settings["kl_penalty"] != 0),
        "token_mult_prob_error": token_mean((gen - prev).abs().exp()),
        "gen_kl_error": token_mean(kl_estimate(settings["kl_estimator"], prev - gen)),
        "policy_kl_error": token_mean(kl_estimate(settings["kl_estimator"], gen - prev)),
        "js_divergence_error": token_mean((kl_estimate(3, prev - mixture) + kl_estimate(3, gen - mixture)) / 2),
        "approx_entropy": -token_mean((cur - gen).exp() * cur),
        "sampling_importance_ratio": token_mean(importance),
    }
    for name, values in (("probs_ratio", ratio), ("probs_ratio_clamped", clipped)):
        metrics |= {name: token_mean(values), f"{name}_min": values[mask > 0].min(), f"{name}_max": values[mask > 0].max()}
    return loss, {name: value.item() for name, value in metrics.items()}, cur.detach() * columns["token_mask"]
