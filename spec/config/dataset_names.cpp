#include "spec/config/dataset_names.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <array>

namespace reins::config {
namespace {

struct Family {
  const char* names;  // Separated by spaces.
  const char* reason;
};

constexpr std::array<Family, 7> kFamilies{{
    {"OpenMathInstruct-2 DAPOMath17K DAPOMathAIME2024 DeepScaler AIME2024 AIME2025 AIME2026 NuminaMath-1.5 "
     "OpenR1-Math-220k squad tulu3_sft_mixture open_assistant HelpSteer3 Tulu3Preference Nemotron-Cascade-2-SFT-Math "
     "math math500 mmlu gpqa gpqa_diamond",
     kNoHubData},
    {"clevr-cogent geometry3k refcoco mmpr-tiny general-conversation-jsonl", "vision is not implemented yet"},
    {"audiomcq avqa mmau TwinkStart/MMAU", "audio is not implemented"},
    {"daily-omni intent-train intent-bench", "video is not implemented"},
    {"arrow_text", "cross-tokenizer distillation is not implemented"},
    {"NemoGymDataset", "NeMo Gym is not implemented"},
    {"random", "for synthetic prompts, use reins bench"},
}};

}  // namespace

Choices<DatasetKind> LocalDatasets(const JobConfig& job) {
  if (job.UsesPairs()) {
    return {{"BinaryPreferenceDataset", DatasetKind::kBinaryPreference},
            {"PreferenceDataset", DatasetKind::kPreference},
            {"arithmetic", DatasetKind::kArithmetic}};
  }
  Choices<DatasetKind> datasets{{"ResponseDataset", DatasetKind::kResponse},
                                {"gsm8k", DatasetKind::kGsm8k},
                                {"GSM8K", DatasetKind::kGsm8k},
                                {"arithmetic", DatasetKind::kArithmetic}};
  if (!job.Generates()) datasets.emplace_back("openai_format", DatasetKind::kOpenAi);
  return datasets;
}

const char* WhyUnavailable(const std::string& name, const JobConfig& job) {
  for (const Family& family : kFamilies) {
    const std::string names = absl::AsciiStrToLower(absl::StrCat(" ", family.names, " "));
    if (absl::StrContains(names, absl::AsciiStrToLower(absl::StrCat(" ", name, " ")))) return family.reason;
  }
  const bool dotted = absl::StrContains(name, '.');
  if (absl::StrContains(name, "://") || (name.starts_with("mmlu_") && !dotted)) return kNoHubData;
  const bool is_file = absl::StrContains(name, '/') || name.ends_with(".jsonl") || name.ends_with(".json");
  return job.Trains() && dotted && !is_file ? "Python class paths are not implemented" : nullptr;
}

}  // namespace reins::config
