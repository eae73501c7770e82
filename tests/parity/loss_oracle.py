"""NeMo RL's losses on a transformers model, one sequence at a time, with nothing shared, packed or fused."""

import torch
from torch.nn.functional import logsigmoid
from transformers import TopKLogitsWarper, TopPLogitsWarper

DEFAULT_SAMPLING = {"temperature": 1.0, "top_p": 1.0, "top_k": 0}
DEFAULT_LOSSES = {
    "policy": {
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
        "force_on_policy_ratio": False,
        "disable_ppo_ratio": False,
        "sequence_level_importance_ratios": False,
        "use_cispo": False,
        "truncation": None,
        "truncation_min": 0.0,
        "truncation_max": 0.0,
        "positive_example_nll_weight": 0.0,
    },
    "value": {"scale": 1.0, "cliprange": None},
    "sft": {},
    "rm": {},
    "dpo": {
        "beta": 0.05,
        "preference_loss_weight": 1.0,
        "sft_loss_weight": 0.0,
        "preference_average_log_probs": False,
        "sft_average_log_probs": False,
    },
    "distillation": {"top_k": 16, "forward_kl_weight": 0.5, "zero_outside_topk": False},
}


def logits_of(model, prompt, tokens):
    """What the model predicts at each of `tokens`."""
    ids = torch.tensor([prompt + tokens[:-1]], device=model.device)
    return model(ids, logits_to_keep=len(tokens)).logits[0].float()


def log_probs(model, prompt, tokens, sampling=DEFAULT_SAMPLING):
    """The log-probs of `tokens` after `prompt`: with top-k and top-p, and without."""
    logits = logits_of(model, prompt, tokens) / sampling["temperature"]
    targets = torch.tensor(tokens, device=model.device)[:, None]
    kept = logits.detach()
    if sampling["top_k"]:
        kept = TopKLogitsWarper(sampling["top_k"])(None, kept)
    if sampling["top_p"] < 1:
        kept = TopPLogitsWarper(sampling["top_p"])(None, kept)
    cut = kept.isinf().scatter(1, targets, False)
    return [x.log_softmax(1).gather(1, targets)[:, 0] for x in (logits.masked_fill(cut, -torch.inf), logits)]


def values(model, prompt, tokens):
    """A sequence classifier's output before each of `tokens`."""
    hidden = model.model(torch.tensor([prompt + tokens[:-1]], device=model.device)).last_hidden_state
    return model.score(hidden)[0, -len(tokens) :, 0].float()


class Batch:
    """A job's samples, end to end, with NeMo RL's reductions."""

    def __init__(self, job, device):
        self.job = job
        self.samples = [(job["prompts"][prompt], tokens) for prompt, tokens in job["samples"]]
        self.lengths = torch.tensor([len(tokens) for _, tokens in self.samples], device=device)
        self.columns = {k: torch.tensor(v, device=device) for k, v in (job["per_token"] | job["per_sample"]).items()}
        self.tm, self.sm = self.columns["token_mask"], self.columns["sample_mask"]
        self.m = self.tm * self.spread(self.sm)

    def log_probs(self, model):
        scored = [log_probs(model, *sample, self.job["sampling"]) for sample in self.samples]
        return [torch.cat(column) for column in zip(*scored, strict=True)]

    def spread(self, per_sample):
        return per_sample.repeat_interleave(self.lengths)

    def row_sums(self, x):
        return torch.stack([row.sum() for row in (x * self.tm).split(self.lengths.tolist())])

    def row(self, x):
        return self.row_sums(x) / (self.row_sums(1) + 1e-8)

    def tok(self, x):
        return (x * self.m).sum() / self.m.sum()

    def seq(self, x):
        return (self.row(x) * self.sm).sum() / self.sm.sum()

    def pair(self, x):
        return (x * self.sm[::2]).sum() / (self.sm.sum() / 2)

    def extremes(self, name, x):
        return {f"{name}_min": x[self.m > 0].min(), f"{name}_max": x[self.m > 0].max()}


def kl_estimate(estimator, log_ratio):
    return {1: -log_ratio, 2: log_ratio**2 / 2, 3: log_ratio.exp() - 1 - log_ratio}[estimator]


def importance_weights(batch, settings, log_ratio):
    """Each token's weight, and any metric of its truncation."""
    gspo = settings["sequence_level_importance_ratios"]
    w = (batch.spread(batch.row_sums(log_ratio)) if gspo else log_ratio).exp()
    lo, hi = settings["truncation_min"], settings["truncation_max"]
    match settings["truncation"]:
        case "tis":
            return w.clamp(lo, hi), {"is_oob_ratio": batch.tok((w > hi) | (w < lo))}
        case "icepop":
            kept = (lo <= w) & (w <= hi)
            return w * kept, {"is_oob_ratio": batch.tok(~kept)}
        case "seq-mask-tis":
            g = batch.row(log_ratio).exp()
            kept = (lo <= g) & (g <= hi)
            return w * batch.spread(kept), {"is_oob_ratio": (~kept * batch.sm).sum() / batch.sm.sum()}
    return w, {}


def kl_to_reference(settings, cur, gen, ref):
    d = ref - cur
    u = (cur - (gen if settings["use_on_policy_kl_approximation"] else cur.detach())).exp()
    if bound := settings["kl_input_clamp"]:
        u = torch.where(d.abs() > bound, u.detach(), u)
        d = d.clamp(-bound, bound)
    kl = kl_estimate(settings["kl_estimator"], d) * u
    bound = settings["kl_output_clamp"] or torch.inf
    return kl.clamp(-bound, bound)


def policy_loss(model, batch, settings):
    cur, unfiltered = batch.log_probs(model)
    gen, ref, a = (batch.columns[name] for name in ("generation_log_prob", "reference_log_prob", "advantage"))
    prev = cur.detach() if settings["force_on_policy_ratio"] else batch.columns.get("previous_log_prob", cur.detach())
    reduce = batch.tok if settings["token_level_loss"] else batch.seq
    gspo = settings["sequence_level_importance_ratios"]

    if settings["force_on_policy_ratio"]:
        r = rc = (cur - cur.detach()).exp()
    elif settings["disable_ppo_ratio"]:
        r = rc = cur
    else:
        r = (batch.spread(batch.row(cur - prev)) if gspo else cur - prev).exp()
        rc = r.clamp(1 - settings["ratio_clip_min"], 1 + settings["ratio_clip_max"])
    per_token = -a * rc.detach() * cur if settings["use_cispo"] else torch.max(-a * r, -a * rc)
    if settings["ratio_clip_c"]:
        per_token = torch.where(a < 0, torch.min(per_token, -a * settings["ratio_clip_c"]), per_token)
    w, metrics = importance_weights(batch, settings, prev - gen)
    if settings["use_importance_sampling_correction"]:
        per_token = per_token * w

    kl = reduce(kl_to_reference(settings, unfiltered, gen, ref))
    nll = -cur[(batch.m > 0) & batch.spread(batch.columns["reward"] > 0)].mean()
    mixture = ((prev.exp() + gen.exp()) / 2).log()
    metrics |= batch.extremes("probs_ratio", r) | batch.extremes("probs_ratio_clamped", rc)
    metrics |= {
        "loss": reduce(per_token) + settings["kl_penalty"] * kl + settings["positive_example_nll_weight"] * nll,
        "kl_penalty": kl * (settings["kl_penalty"] != 0),
        "positive_nll_loss": nll * (settings["positive_example_nll_weight"] != 0),
        "token_mult_prob_error": batch.tok((gen - prev).abs().exp()),
        "gen_kl_error": batch.tok(kl_estimate(settings["kl_estimator"], prev - gen)),
        "policy_kl_error": batch.tok(kl_estimate(settings["kl_estimator"], gen - prev)),
        "js_divergence_error": batch.tok((kl_estimate(3, prev - mixture) + kl_estimate(3, gen - mixture)) / 2),
        "approx_entropy": -batch.tok((cur - gen).exp() * cur),
        "sampling_importance_ratio": batch.seq(w) if gspo else batch.tok(w),
        "probs_ratio": batch.tok(r),
        "probs_ratio_clamped": batch.tok(rc),
    }
    return metrics, cur * batch.tm


def value_loss(model, batch, settings):
    v = torch.cat([values(model, *sample) for sample in batch.samples])
    old, ret = batch.columns["previous_value"], batch.columns["return"]
    clipped = old + (v - old).clamp(-settings["cliprange"], settings["cliprange"]) if settings["cliprange"] else v
    error, clipped_error = (v - ret) ** 2, (clipped - ret) ** 2
    metrics = {
        "loss": 0.5 * settings["scale"] * batch.tok(torch.max(error, clipped_error)),
        "vf_clipfrac": batch.tok(clipped_error > error + 1e-5),
        "returns_mean": batch.tok(ret),
        "values_mean": batch.tok(v),
        "returns_sq_mean": batch.tok(ret**2),
        "residual_sq_mean": batch.tok(error),
    }
    return metrics | batch.extremes("values", v), v * batch.tm


def sft_loss(model, batch, _settings):
    cur = batch.log_probs(model)[0]
    return {"loss": -batch.tok(cur), "num_unmasked_tokens": batch.m.sum()}, cur * batch.tm


def reward_metrics(batch, z):
    return {
        "accuracy": batch.pair(z[::2] > z[1::2]),
        "rewards_chosen_mean": batch.pair(z[::2]),
        "rewards_rejected_mean": batch.pair(z[1::2]),
    }


def rm_loss(model, batch, _settings):
    z = torch.cat([model(torch.tensor([p + t], device=model.device)).logits[0].float() for p, t in batch.samples])
    return reward_metrics(batch, z) | {"loss": batch.pair(-logsigmoid(z[::2] - z[1::2]))}, z


def dpo_loss(model, batch, settings):
    def total(x, average):
        return batch.row_sums(x) / (batch.row_sums(1).clamp(min=1) if average else 1)

    cur = batch.log_probs(model)[0]
    z = total(cur - batch.columns["reference_log_prob"], settings["preference_average_log_probs"])
    preference = batch.pair(-logsigmoid(settings["beta"] * (z[::2] - z[1::2])))
    sft = batch.pair(-total(cur, settings["sft_average_log_probs"])[::2]) * (settings["sft_loss_weight"] > 0)
    loss = settings["preference_loss_weight"] * preference + settings["sft_loss_weight"] * sft
    return reward_metrics(batch, z) | {"loss": loss, "preference_loss": preference, "sft_loss": sft}, cur * batch.tm


def distillation_loss(model, batch, settings, teacher):
    student = torch.cat([logits_of(model, *sample) for sample in batch.samples]) / batch.job["sampling"]["temperature"]
    with torch.no_grad():
        top, ids = torch.cat([logits_of(teacher, *sample) for sample in batch.samples]).topk(settings["top_k"])
    lp = (top / batch.job["teacher_temperature"]).log_softmax(1)
    everywhere = student.log_softmax(1)
    lq = everywhere.gather(1, ids) if settings["zero_outside_topk"] else student.gather(1, ids).log_softmax(1)
    forward = (lp.exp() * (lp - lq)).sum(1)
    reverse = (lq.exp() * (lq - lp)).sum(1)
    if settings["zero_outside_topk"]:
        reverse = reverse + (everywhere.exp() * (everywhere + 100)).scatter(1, ids, 0).sum(1)
    a = settings["forward_kl_weight"]
    return {"loss": batch.tok(a * forward + (1 - a) * reverse)}, batch.log_probs(model)[0] * batch.tm


LOSSES = {
    "policy": policy_loss,
    "value": value_loss,
    "sft": sft_loss,
    "rm": rm_loss,
    "dpo": dpo_loss,
    "distillation": distillation_loss,
}


def evaluate(model, job, **models):
    """The metrics, the loss among them, and the scores."""
    return LOSSES[job["loss"]["kind"]](model, Batch(job, model.device), job["loss"], **models)
