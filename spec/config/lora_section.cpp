// LoRA as NeMo RL's two training backends describe it, in the terms of spec/adapters.h.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include "spec/adapters.h"
#include "spec/config/sections.h"

namespace reins::config {
namespace {

constexpr int64_t kMostRank = 4096;
constexpr size_t kMostPatterns = 1000;

// Automodel's patterns are regular expressions in which a bare * also means any text. Megatron's are plain wildcards
// over its own module names.
std::string ReadPattern(const Setting& item, bool megatron) {
  std::string pattern;
  item.Read(pattern);
  if (pattern.find_first_of("()[]{}|+?^$\\") != std::string::npos) {
    item.Reject("use a module's name, with * for any text; other regular expressions are not implemented");
  }
  if (!megatron) return absl::StrReplaceAll(pattern, {{".*", "*"}});
  return absl::StrReplaceAll(pattern,
                             {{"decoder.", "model."}, {"self_attention", "self_attn"}, {"output_layer", "lm_head"}});
}

std::vector<std::string> ReadPatterns(const Setting& list, bool megatron) {
  const std::vector<Setting> items = list.Items();
  if (items.size() > kMostPatterns) list.Reject(absl::StrCat("use at most ", kMostPatterns, " patterns"));
  std::vector<std::string> patterns;
  patterns.reserve(items.size());
  for (const Setting& item : items) patterns.push_back(ReadPattern(item, megatron));
  return patterns;
}

// In a model of any family and any depth in use, since the model is not open yet.
bool MatchesSomeModule(const std::string& pattern) {
  constexpr int kLayers = 256;
  const LoraSettings lora{.target_modules = {pattern}};
  for (int layer = 0; layer < kLayers; ++layer) {
    const auto in = [&](const char* part, const char* module) {
      return AdaptsModule(lora, absl::StrCat("model.", part, "layers.", layer, ".", module));
    };
    for (const char* module : {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj",
                               "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"}) {
      if (in("", module) || in("text_model.", module)) return true;
    }
    for (const char* module :
         {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.out_proj", "mlp.fc1", "mlp.fc2"}) {
      if (in("vision_model.encoder.", module)) return true;
    }
  }
  return AdaptsModule(lora, "lm_head") || AdaptsModule(lora, "model.connector.modality_projection.proj");
}

void ReadModules(const Setting& section, bool megatron, LoraSettings& lora) {
  const Setting targets = section["target_modules"];
  lora.target_modules = ReadPatterns(targets, megatron);
  lora.exclude_modules = ReadPatterns(section["exclude_modules"], megatron);
  for (size_t i = 0; i < lora.target_modules.size(); ++i) {
    if (MatchesSomeModule(lora.target_modules[i])) continue;
    targets.Items()[i].Reject(
        "no module has that name; they are q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj and lm_head, "
        "and in a vision-language model also out_proj, fc1, fc2 and proj");
  }
  const bool all_linear = section["match_all_linear"].IsOn();
  if (all_linear && !(lora.target_modules.empty() && lora.exclude_modules.empty())) {
    section["match_all_linear"].Reject("that would overrule target_modules and exclude_modules; use false with them");
  }
  // In both backends, "every linear layer" takes in the head.
  const bool all_but_excluded = !lora.exclude_modules.empty() || (megatron && targets.IsSet());
  if (all_linear || (lora.target_modules.empty() && all_but_excluded)) lora.target_modules = {"*"};
}

}  // namespace

std::optional<LoraSettings> ReadLora(const Setting& model) {
  const bool megatron = UsesMegatron(model);
  const Setting section = model[megatron ? "megatron_cfg.peft" : "dtensor_cfg.lora_cfg"];
  if (!section["enabled"].IsOn()) return std::nullopt;

  LoraSettings lora;
  section["dim"].Read(lora.rank, {.least = 1, .most = kMostRank});
  section["alpha"].Read(lora.alpha, kAboveZero);
  section["dropout"].Read(lora.dropout, kBelowOne);
  section["dropout_position"].ReadChoice(lora.dropout_before, {{"post", false}, {"pre", true}});
  section[megatron ? "lora_A_init_method" : "lora_A_init"].ReadChoice(
      lora.init, {{"xavier", LoraInit::kXavier}, {"uniform", LoraInit::kUniform}, {"kaiming", LoraInit::kUniform}});
  ReadModules(section, megatron, lora);
  return lora;
}

}  // namespace reins::config
