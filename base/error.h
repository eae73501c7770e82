#pragma once

#include <stdexcept>
#include <string>

namespace reins {

// A job or command failed: exit status 1. The message is written for the person who must act.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Bad usage, config, model or data: exit status 2. The message names the file or key, and what would work.
class InputError : public Error {
 public:
  using Error::Error;
};

// The fault of a device, a network or another process, which a second attempt may not meet.
class TransientError : public Error {
 public:
  using Error::Error;
};

class ConfigError : public InputError {
 public:
  ConfigError(const std::string& key, const std::string& problem) : InputError(key + ": " + problem) {}
};

[[noreturn]] void AbortOnBrokenInvariant(const char* condition, const char* file, int line);

}  // namespace reins

// For what only a bug in Reins can break. Bad input throws InputError instead.
#define REINS_CHECK(condition) \
  ((condition) ? static_cast<void>(0) : ::reins::AbortOnBrokenInvariant(#condition, __FILE__, __LINE__))
