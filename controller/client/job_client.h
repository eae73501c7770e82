#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "proto/job.pb.h"

namespace reins {

class ControllerChannel;

// The calls of proto/job.proto, as the command line makes them. Thread-safe. A refusal throws InputError. A call that
// cannot reach the controller is repeated for a few seconds, and then throws Error.
class JobClient {
 public:
  explicit JobClient(const std::filesystem::path& credentials);
  explicit JobClient(std::shared_ptr<ControllerChannel> channel) : channel_(std::move(channel)) {}

  // Connects, so that the first call need not. It gives up quietly after a second.
  void Prepare() const;

  // A submission without a key gets a random one, so that repeating the call makes one job.
  proto::Job Submit(proto::Submission submission) const;
  proto::Job Get(uint64_t job) const;
  proto::JobList List(int32_t limit, uint64_t before = 0) const;
  proto::Job Cancel(uint64_t job, bool now) const;
  proto::Job Resume(uint64_t job) const;
  proto::Job Scale(const proto::ScaleRequest& request) const;
  proto::NodeList Nodes() const;
  proto::Node Drain(const std::string& node, bool undo) const;

  using LineSink = std::function<void(const proto::LogLine&)>;
  // The log so far.
  proto::Job ReadLog(uint64_t job, const LineSink& sink) const;
  // Returns once the job has ended, having passed its whole log to `sink`, which may be null. Once it has reached the
  // controller, it outlasts any restart of it, and says on standard error when it loses it and finds it again.
  proto::Job Wait(uint64_t job, const LineSink& sink) const;

 private:
  std::shared_ptr<ControllerChannel> channel_;
};

}  // namespace reins
