#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "spec/config/sections.h"

namespace reins::config {
namespace {

constexpr WholeRange kTicks{.least = 0};

using TorchCurve = decltype(TorchSchedule::Phase::curve);

void RejectOtherNames(const Setting& kwargs, const std::vector<std::string>& taken) {
  for (const std::string& name : kwargs.Names()) {
    if (std::ranges::count(taken, name) == 0) kwargs[name].Reject("this scheduler takes " + absl::StrJoin(taken, ", "));
  }
}

TorchCurve ReadLinear(const Setting& kwargs) {
  RejectOtherNames(kwargs, {"start_factor", "end_factor", "total_iters"});
  LinearLr curve;
  kwargs["start_factor"].Read(curve.start_factor, kZeroToOne);
  kwargs["end_factor"].Read(curve.end_factor, kZeroToOne);
  kwargs["total_iters"].Read(curve.total_iters, kOneOrMore);
  return curve;
}

TorchCurve ReadConstant(const Setting& kwargs) {
  RejectOtherNames(kwargs, {"factor", "total_iters"});
  ConstantLr curve;
  kwargs["factor"].Read(curve.factor, kZeroToOne);
  kwargs["total_iters"].Read(curve.total_iters, kOneOrMore);
  return curve;
}

TorchCurve ReadCosine(const Setting& kwargs) {
  RejectOtherNames(kwargs, {"T_max", "eta_min"});
  CosineAnnealingLr curve;
  kwargs["T_max"].Require("give the number of steps over which the rate falls");
  kwargs["T_max"].Read(curve.t_max, kOneOrMore);
  kwargs["eta_min"].Read(curve.eta_min, kZeroOrMore);
  return curve;
}

TorchCurve ReadCurve(const Setting& entry) {
  entry["name"].Require("name a scheduler, such as torch.optim.lr_scheduler.LinearLR");
  auto* read = ReadLinear;
  entry["name"].ReadChoice(read, {{"torch.optim.lr_scheduler.LinearLR", ReadLinear},
                                  {"torch.optim.lr_scheduler.ConstantLR", ReadConstant},
                                  {"torch.optim.lr_scheduler.CosineAnnealingLR", ReadCosine}});
  return read(entry["kwargs"]);
}

TorchSchedule ReadTorchSchedule(const Setting& scheduler) {
  TorchSchedule schedule;
  std::vector<int64_t> starts{0};
  for (const Setting& entry : scheduler.Items()) {
    if (!entry["milestones"].IsSet() || entry["name"].IsSet()) schedule.phases.push_back({.curve = ReadCurve(entry)});
    for (const Setting& milestone : entry["milestones"].Items()) {
      starts.push_back(starts.back());
      milestone.Read(starts.back(), {.least = starts.back()});
    }
  }
  if (starts.size() != std::max<size_t>(schedule.phases.size(), 1)) {
    scheduler.Reject(absl::StrCat("it has ", schedule.phases.size(), " schedulers and ", starts.size() - 1,
                                  " milestones, and needs an item {milestones: [...]} with a step for each scheduler "
                                  "after the first"));
  }
  for (size_t i = 0; i < schedule.phases.size(); ++i) schedule.phases[i].start = starts[i];
  return schedule;
}

void ReadTorch(const Setting& model, TrainedModelConfig& config) {
  const Setting kwargs = model["optimizer.kwargs"];
  kwargs["lr"].Read(config.schedule.base.learning_rate, kZeroOrMore);
  kwargs["weight_decay"].Read(config.schedule.base.weight_decay, kZeroOrMore);
  if (kwargs["betas"].IsSet()) {
    const std::vector<Setting> betas = kwargs["betas"].Items();
    if (betas.size() != 2) kwargs["betas"].Reject("use two numbers, such as [0.9, 0.999]");
    betas[0].Read(config.training.optimizer.beta1, kBelowOne);
    betas[1].Read(config.training.optimizer.beta2, kBelowOne);
  } else {
    kwargs["betas"].RecordDefault({config.training.optimizer.beta1, config.training.optimizer.beta2});
  }
  kwargs["eps"].Read(config.training.optimizer.epsilon, kAboveZero);
  config.schedule.shape = ReadTorchSchedule(model["scheduler"]);
}

void ReadMegatron(const Setting& megatron, TrainedModelConfig& config) {
  const Setting optimizer = megatron["optimizer"];
  const Setting scheduler = megatron["scheduler"];
  const Choices<Curve> curves{{"constant", Curve::kConstant}, {"linear", Curve::kLinear}, {"cosine", Curve::kCosine}};
  optimizer["adam_beta1"].Read(config.training.optimizer.beta1, kBelowOne);
  optimizer["adam_beta2"].Read(config.training.optimizer.beta2, kBelowOne);
  optimizer["adam_eps"].Read(config.training.optimizer.epsilon, kAboveZero);
  config.training.optimizer.decay_vectors = false;

  OptimizerRates& base = config.schedule.base;
  MegatronSchedule schedule;
  optimizer["lr"].Read(base.learning_rate, kZeroOrMore);
  scheduler["lr_warmup_iters"].Read(schedule.warmup_iters, kTicks);
  if (schedule.warmup_iters > 0) scheduler["lr_warmup_init"].Read(schedule.warmup_init, kZeroOrMore);
  scheduler["lr_decay_style"].ReadChoice(schedule.decay_style, curves);
  if (schedule.decay_style != Curve::kConstant) {
    scheduler["lr_decay_iters"].Read(schedule.decay_iters, WholeRange{.least = schedule.warmup_iters});
    optimizer["min_lr"].Read(schedule.min_lr, kZeroOrMore);
    if (schedule.min_lr > base.learning_rate) optimizer["min_lr"].Reject("it cannot be above " + optimizer["lr"].Key());
  }

  const Setting start = scheduler["start_weight_decay"];
  const Setting end = scheduler["end_weight_decay"];
  (start.IsSet() ? start : optimizer["weight_decay"]).Read(base.weight_decay, kZeroOrMore);
  schedule.end_weight_decay = base.weight_decay;
  if (end.IsSet()) end.Read(schedule.end_weight_decay, kZeroOrMore);
  scheduler["weight_decay_incr_style"].ReadChoice(schedule.weight_decay_style, curves);
  if (schedule.weight_decay_style == Curve::kConstant && schedule.end_weight_decay != base.weight_decay) {
    end.Reject(absl::StrCat("with a constant weight_decay_incr_style it must equal the start, ", base.weight_decay));
  }
  config.schedule.shape = schedule;
}

}  // namespace

void ReadOptimizer(const Setting& model, TrainedModelConfig& config) {
  const bool megatron = UsesMegatron(model);
  const Setting clip_grad = model["megatron_cfg.optimizer.clip_grad"];
  std::optional<double>& max_grad_norm = config.training.optimizer.max_grad_norm;
  if (megatron && clip_grad.IsSet()) {
    clip_grad.Read(max_grad_norm, kZeroOrMore);
    if (max_grad_norm == 0.0) max_grad_norm.reset();
  } else {
    model["max_grad_norm"].Read(max_grad_norm, Range{.least = kTiny, .most = kHuge, .words = " above 0, or null"});
  }
  if (megatron) {
    ReadMegatron(model["megatron_cfg"], config);
  } else {
    ReadTorch(model, config);
  }
}

}  // namespace reins::config
