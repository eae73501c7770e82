#include "base/logging.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include "base/secrets.h"

namespace reins {
namespace {

spdlog::logger MakeLogger(const char* pattern) {
  spdlog::logger logger("reins", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
  logger.set_pattern(pattern);
  return logger;
}

void LogWithLevel(spdlog::level::level_enum level, std::string_view message) {
  static spdlog::logger logger = MakeLogger("%^%l:%$ %v");
  logger.log(level, spdlog::string_view_t(message));
}

}  // namespace

void LogInfo(std::string_view message) {
  static spdlog::logger logger = MakeLogger("%v");
  logger.log(spdlog::level::info, spdlog::string_view_t(message));
}

void LogWithTime(std::string_view message) {
  static spdlog::logger logger = MakeLogger("%Y-%m-%d %H:%M:%S  %v");
  logger.log(spdlog::level::info, spdlog::string_view_t(message));
}

void LogWarning(std::string_view message) { LogWithLevel(spdlog::level::warn, message); }

void LogError(std::string_view message) { LogWithLevel(spdlog::level::err, SecretMask(OwnVariables()).Apply(message)); }

}  // namespace reins
