#pragma once

// A controller on a fake clock, with the test in the agents' place.

#include <gtest/gtest.h>

#include <algorithm>

#include "controller/service/controller.h"
#include "proto/heartbeat.h"
#include "tests/support/fake_clock.h"
#include "tests/support/files.h"

namespace reins::testing {

// It reports what the test writes into `report`, and takes up what it is ordered to launch. Parts without a driver end
// as soon as they are aborted or no longer ordered.
struct FakeAgent {
  using Result = proto::DriverState::Result;

  FakeAgent(const std::string& name, const std::string& instance, proto::DeviceKind kind = proto::CUDA,
            int devices = 1) {
    report.set_protocol(kProtocol);
    report.set_instance(instance);
    report.mutable_node()->set_name(name);
    report.mutable_node()->set_kind(kind);
    report.mutable_node()->set_address("address of " + name);
    report.mutable_node()->set_network("IPv4");
    for (int device = 0; device < devices; ++device) report.mutable_node()->add_devices();
  }

  proto::NodeOrders Sync(Controller& controller) {
    report.set_sequence(report.sequence() + 1);
    proto::NodeOrders orders = controller.Sync(report);
    for (int index = report.attempts_size() - 1; index >= 0; --index) {
      proto::AttemptReport& part = *report.mutable_attempts(index);
      const auto order = std::ranges::find(orders.attempts(), part.id(), &proto::AttemptOrders::id);
      const bool ordered = order != orders.attempts().end();
      if (part.done() && !ordered) {
        report.mutable_attempts()->DeleteSubrange(index, 1);
      } else if (part.processes(0).rank() > 0 && (!ordered || !order->driver().abort().empty())) {
        part.set_done(true);
      }
    }
    for (const proto::AttemptOrders& order : orders.attempts()) {
      if (!order.driver().workers().empty()) driver_orders = order.driver();
      if (!order.has_launch()) continue;
      launch = order.launch();
      proto::AttemptReport& part = *report.add_attempts();
      part.set_id(order.id());
      *part.mutable_devices() = launch.devices();
      part.add_processes()->set_rank(launch.first_rank());
    }
    return orders;
  }

  // The newest that starts with this rank.
  proto::AttemptReport& Part(int32_t first_rank) {
    auto& parts = *report.mutable_attempts();
    const auto found = std::find_if(parts.rbegin(), parts.rend(),
                                    [&](const auto& part) { return part.processes(0).rank() == first_rank; });
    if (found == parts.rend()) throw std::out_of_range("this agent has no such rank");
    return *found;
  }
  proto::AttemptReport& Attempt() { return Part(0); }

  void End(Controller& controller, Result::Kind kind, int64_t checkpoint_step = 0) {
    proto::DriverState& driver = *Attempt().mutable_driver();
    driver.mutable_progress()->set_log_folder("/logs/exp_" + std::to_string(launch.number()));
    driver.mutable_progress()->set_step(checkpoint_step);
    driver.mutable_progress()->set_checkpoint_step(checkpoint_step);
    driver.mutable_result()->set_kind(kind);
    if (kind > Result::DEADLINE) driver.mutable_result()->set_message("the cause");
    Attempt().set_done(true);
    Sync(controller);
  }

  proto::NodeReport report;
  proto::AttemptLaunch launch;        // The latest.
  proto::DriverOrders driver_orders;  // The latest.
};

class ServiceTest : public ::testing::Test {
 protected:
  ServiceTest() {
    clock_.Advance(Seconds(1000));
    Restart();
  }

  ControllerSettings Settings() const {
    return {Store(), Seconds(20), [](const std::string&) {}, [](const proto::Progress&, const std::string&) {}};
  }
  std::filesystem::path Store() const { return folder_.path() / "jobs.sqlite"; }

  void Restart() {
    controller_.reset();
    controller_ = std::make_unique<Controller>(Settings(), clock_, clock_);
    controller_->Close();  // So that it holds no call.
  }

  static proto::Submission Submission(const std::string& key, const std::string& checkpointing = "") {
    proto::Submission submission;
    submission.set_key(key);
    submission.set_working_directory("/work");
    submission.add_variables("HF_TOKEN=secret");
    submission.set_resolved_config(
        "{sft: {}, policy: {model_name: a/b}, data: {train: {dataset_name: arithmetic}}, "
        "checkpointing: {checkpoint_dir: /results/" +
        key + ", " + checkpointing + "}}");
    return submission;
  }

  uint64_t Submit(const std::string& key) { return controller_->Submit(Submission(key)).id(); }
  proto::Job::State StateOf(uint64_t id) { return controller_->Get(id).state(); }

  void Pass(int seconds, const std::vector<FakeAgent*>& living) {
    for (int i = 0; i < seconds; ++i) {
      clock_.Advance(Seconds(1));
      controller_->Tick();
      for (FakeAgent* agent : living) agent->Sync(*controller_);
    }
  }

  TempFolder folder_;
  FakeClock clock_;
  std::unique_ptr<Controller> controller_;
  FakeAgent a_{"a", "first"};
  FakeAgent b_{"b", "second"};
};

}  // namespace reins::testing
