#include "cli/service_options.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include "base/error.h"
#include "proto/heartbeat.h"

namespace reins {
namespace {

constexpr const char* kOption = "--heartbeat-timeout";
constexpr const char* kShareGpus = "--share-gpus";

}  // namespace

Parameter HeartbeatParameter() {
  return {kOption,
          absl::StrCat("Seconds of silence after which a process is taken for frozen (default ",
                       kDefaultHeartbeatTimeout.count(), ")"),
          Parameter::kOptional, "SECONDS"};
}

Seconds HeartbeatTimeout(const Arguments& arguments) {
  if (!arguments.Has(kOption)) return kDefaultHeartbeatTimeout;
  const std::string& text = arguments.Value(kOption);
  double seconds = 0;
  if (!absl::SimpleAtod(text, &seconds) || !(seconds >= 1 && seconds <= 86400)) {
    throw InputError(absl::StrCat(kOption, " is ", text, "; give a number of seconds from 1 to 86400"));
  }
  return Seconds(seconds);
}

Parameter ShareGpusParameter() {
  return {kShareGpus, "For tests: allow more workers than GPUs, with NCCL over loopback. It is slow", Parameter::kFlag};
}

bool SharesGpus(const Arguments& arguments) { return arguments.Has(kShareGpus); }

}  // namespace reins
