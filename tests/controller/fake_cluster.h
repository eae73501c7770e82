#pragma once

// Real processes of Reins, whose workers have a fake engine.

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "controller/agent/local_attempt.h"
#include "proto/lifeline.h"
#include "spec/config/job_config.h"
#include "tests/support/files.h"

namespace reins::testing {

inline constexpr Seconds kPatient{120};

inline Programs FakePrograms() {
  const std::filesystem::path folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  return {folder / "../../bin/reins", folder / "fake_worker"};
}

// With no agent and no driver.
struct LoneWorker {
  LoneWorker() : process({{FakePrograms().worker}, {}, "/", Launch()}) {
    proto::Process told;
    while (!ReceivePacket(process.lifeline(), told)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    address = told.address();
  }

  std::string Launch() const {
    proto::ProcessLaunch launch;
    launch.set_heartbeat_timeout_seconds(kPatient.count());
    proto::Keys& keys = *launch.mutable_attempt()->mutable_keys();
    keys.set_certificate(access.certificate);
    keys.set_private_key(access.private_key);
    keys.set_token(access.token);
    return launch.SerializeAsString();
  }

  const Access access = Access::Make();
  ChildProcess process;
  std::string address;
};

// Checks that no process outlives the test.
class ProcessTest : public ::testing::Test {
 protected:
  void TearDown() override { EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1); }

  JobConfig Job(std::vector<std::string> overrides = {}) const {
    overrides.push_back("++logger.log_dir=" + folder_.path().string());
    return ParseJobConfig(R"(
bench:
  model: {model_type: llama, architectures: [LlamaForCausalLM], vocab_size: 64, hidden_size: 64,
          intermediate_size: 64, num_hidden_layers: 1, num_attention_heads: 1}
  prompts: 2
  generations: 4
  prompt_tokens: 8
  median: 12
  cap: 16
  steps: 3
)",
                          overrides);
  }

  TempFolder folder_;
};

}  // namespace reins::testing
