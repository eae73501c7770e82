#pragma once

// The `env` section. sections.h has ReadEnvironments.

#include <string>
#include <vector>

#include "spec/config/env_config.h"
#include "spec/config/setting.h"

namespace reins::config {

// The names under `env` that take the keys of the user's own environments.
std::vector<std::string> OwnEnvironmentNames(const Setting& env);

// `named_by` is the key or option that gave the name.
EnvConfig ReadEnvironment(const Setting& env, const std::string& name, const std::string& named_by);

// external_section.cpp: an entry with `command` or `python`, and one with `address`.
CommandEnvConfig ReadCommandEnvironment(const Setting& entry);
ServiceEnvConfig ReadServiceEnvironment(const Setting& entry);

}  // namespace reins::config
