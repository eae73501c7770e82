#include "spec/config/dataset_names.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <vector>

namespace reins::config {
namespace {

using enum DatasetKind;

constexpr const char* kClevrRepository = "MMInstruction/Clevr_CoGenT_";
constexpr const char* kMmluLanguages =
    "AR-XY BN-BD DE-DE EN-US ES-LA FR-FR HI-IN ID-ID IT-IT JA-JP KO-KR PT-BR SW-KE YO-NG ZH-CN";

std::string OnHub(const std::string& repository) { return "hf://datasets/" + repository; }

std::string SimpleEval(const std::string& name) {
  return absl::StrCat("https://openaipublic.blob.core.windows.net/simple-evals/", name, ".csv");
}

std::vector<NamedSet> AllSets() {
  constexpr const char* kVerlAnswer = "reward_model.ground_truth";
  // Name, kind, location, subsets, split, input_key, output_key, held_out.
  return {
      {"ResponseDataset", kResponse},
      {"gsm8k", kGsm8k, OnHub("openai/gsm8k"), "main", "train", "question", "answer"},
      {"openai_format", kOpenAi},
      {"BinaryPreferenceDataset", kBinaryPreference},
      {"PreferenceDataset", kPreference},
      {"arithmetic", kArithmetic},
      {"sliding_puzzle", kSlidingPuzzle},
      {"OpenMathInstruct-2", kResponse, OnHub("nvidia/OpenMathInstruct-2"), "", "train_1M", "problem",
       "expected_answer", 0.05},
      {"DAPOMath17K", kResponse, OnHub("BytedTsinghua-SIA/DAPO-Math-17k"), "", "train", "prompt", kVerlAnswer},
      {"DAPOMathAIME2024", kResponse, OnHub("BytedTsinghua-SIA/AIME-2024"), "", "train", "prompt", kVerlAnswer},
      {"DeepScaler", kResponse, OnHub("agentica-org/DeepScaleR-Preview-Dataset"), "", "train", "problem", "answer"},
      {"AIME2024", kResponse, OnHub("HuggingFaceH4/aime_2024"), "", "train", "problem", "answer"},
      {"AIME2025", kResponse, OnHub("opencompass/AIME2025"), "AIME2025-I AIME2025-II", "test", "question", "answer"},
      {"AIME2026", kResponse, OnHub("MathArena/aime_2026"), "", "train", "problem", "answer"},
      {"NuminaMath-1.5", kNuminaMath, OnHub("AI-MO/NuminaMath-1.5"), "", "train", "problem", "answer"},
      {"OpenR1-Math-220k", kResponse, OnHub("open-r1/OpenR1-Math-220k"), "default", "train", "problem", "answer"},
      {"squad", kSquad, OnHub("rajpurkar/squad"), "", "train", "question", "answers.text.0"},
      {"tulu3_sft_mixture", kOpenAi, OnHub("allenai/tulu-3-sft-mixture"), "", "train", "input", "output", 0.05},
      {"Nemotron-Cascade-2-SFT-Math", kOpenAi, OnHub("nvidia/Nemotron-Cascade-2-SFT-Data"), "math", "train", "input",
       "output", 0.05},
      {"open_assistant", kOpenAssistant, OnHub("OpenAssistant/oasst1/2023-04-12_oasst_all.trees.jsonl.gz"), "", "train",
       "input", "output", 0.05},
      {"HelpSteer3", kHelpSteer3, OnHub("nvidia/HelpSteer3"), "preference"},
      {"Tulu3Preference", kBinaryPreference, OnHub("allenai/llama-3.1-tulu-3-8b-preference-mixture")},
      {"clevr-cogent", kClevr, OnHub(kClevrRepository) + "TrainA_70K_Complex", "", "train", "problem", "solution"},
      {"geometry3k", kGeometry3k, OnHub("hiyouga/geometry3k"), "", "train", "problem", "answer"},
      {"refcoco", kRefCoco, OnHub("jxu124/refcoco")},
      {"math", kResponse, SimpleEval("math_test"), "", "train", "Question", "Answer"},
      {"math500", kResponse, SimpleEval("math_500_test"), "", "train", "Question", "Answer"},
      {"mmlu", kMmlu, SimpleEval("mmlu"), "", "train", "Question", "Answer"},
      {"mmlu_pro", kMmluPro, OnHub("TIGER-Lab/MMLU-Pro"), "", "test", "question", "answer"},
      {"gpqa", kGpqa, OnHub("Idavidrein/gpqa"), "gpqa_main", "train", "Question", "Correct Answer"},
      {"gpqa_diamond", kGpqa, OnHub("Idavidrein/gpqa"), "gpqa_diamond", "train", "Question", "Correct Answer"},
  };
}

bool Takes(const JobConfig& job, DatasetKind kind) {
  if (kind == kArithmetic || kind == kHelpSteer3) return true;
  if (kind == kSlidingPuzzle) return job.Generates();
  if (kind == kBinaryPreference || kind == kPreference) return job.UsesPairs();
  if (kind == kOpenAi || kind == kOpenAssistant) return job.algorithm == Algorithm::kSft;
  return !job.UsesPairs();
}

struct Family {
  const char* names;  // Separated by spaces.
  const char* reason;
};

constexpr std::array<Family, 6> kUnavailable{{
    {"mmpr-tiny general-conversation-jsonl", "its layout is not implemented"},
    {"audiomcq avqa mmau TwinkStart/MMAU", "audio is not implemented"},
    {"daily-omni intent-train intent-bench", "video is not implemented"},
    {"arrow_text", "cross-tokenizer distillation is not implemented"},
    {"NemoGymDataset", "NeMo Gym is not implemented"},
    {"random", "for synthetic prompts, use reins bench"},
}};

}  // namespace

std::optional<NamedSet> FindNamedSet(const std::string& name, const std::string& split, const JobConfig& job) {
  for (NamedSet& set : AllSets()) {
    if (!Takes(job, set.kind)) continue;
    if (set.kind == kClevr && (split == "valA" || split == "valB")) {
      set.location = OnHub(kClevrRepository) + (split == "valA" ? "ValA" : "ValB");
    }
    if (absl::EqualsIgnoreCase(name, set.name)) return set;
    if (set.kind != kMmlu) continue;
    for (const absl::string_view language : absl::StrSplit(kMmluLanguages, ' ')) {
      const std::string translated = absl::StrCat("mmlu_", language);
      if (!absl::EqualsIgnoreCase(name, translated)) continue;
      if (language != "EN-US") set.location = SimpleEval(translated);
      return set;
    }
  }
  return std::nullopt;
}

std::string NamesThatWork(const JobConfig& job) {
  std::vector<std::string> names;
  for (const NamedSet& set : AllSets()) {
    if (Takes(job, set.kind)) names.push_back(set.name);
  }
  return absl::StrCat(AlgorithmName(job.algorithm), " takes ", job.Trains() ? "" : "a file, URL or repository, or ",
                      absl::StrJoin(names, ", "));
}

const char* WhyUnavailable(const std::string& name, const JobConfig& job) {
  for (const Family& family : kUnavailable) {
    for (const absl::string_view known : absl::StrSplit(family.names, ' ')) {
      if (absl::EqualsIgnoreCase(name, known)) return family.reason;
    }
  }
  // A class's name starts with a capital, and a file's extension does not.
  const size_t dot = name.rfind('.');
  const bool is_class = dot != std::string::npos && name[dot + 1] >= 'A' && name[dot + 1] <= 'Z';
  return job.Trains() && is_class && !absl::StrContains(name, '/') ? "Python class paths are not implemented" : nullptr;
}

bool IsGenerated(DatasetKind kind) { return kind == kArithmetic || kind == kSlidingPuzzle; }

bool IsMultipleChoice(DatasetKind kind) { return kind == kMmlu || kind == kMmluPro || kind == kGpqa; }

}  // namespace reins::config
