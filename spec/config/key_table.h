#pragma once

// Every key that a recipe may hold, and what Reins does about it.

#include <cstdint>
#include <string>
#include <vector>

#include "spec/config/job_config.h"

namespace reins::config {

enum class KeyClass : uint8_t {
  kObeyed,    // Read by the section readers, wherever it applies to the job.
  kNoEffect,  // Tunes a Python backend, or belongs to something that the job does not use.
  kRefused,   // Would change the job in a way that is not implemented, unless it is null or at an allowed value.
};

// A rule covers all that is below its key.
struct KeyRule {
  std::string key;  // Dotted, with no list indices.
  KeyClass key_class = KeyClass::kObeyed;
  const char* allowed = "";  // kRefused: YAML values, separated by commas. The first is suggested.
  const char* reason = "";   // kRefused.
};

// The keys of a recipe for the algorithm of `job`, which is all that is read of it.
std::vector<KeyRule> KeyRules(const JobConfig& job, const std::vector<std::string>& own_environments = {});

// A section that may be a list of such sections.
bool TakesList(const std::string& section);

// A backend's section, in which a key that no rule names has no effect, unless it looks like a slip for one that does.
bool TakesAnyKey(const std::string& section);

// A value of policy.generation.backend, the section under policy.generation that it reads, and keys of that.
struct GenerationBackend {
  const char* name;
  const char* section;
  const char* length_key;
  const char* precision_key;
  const char* tensor_key;
  const char* pipeline_key;
};

// The first is the default.
const std::vector<GenerationBackend>& GenerationBackends();

}  // namespace reins::config
