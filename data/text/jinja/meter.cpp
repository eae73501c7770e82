#include "data/text/jinja/meter.h"

#include "data/text/jinja/error.h"

namespace reins::jinja {
namespace {

constexpr size_t kMaxBytes = size_t{256} << 20U;
constexpr int kMaxDepth = 1000;

thread_local Meter* running = nullptr;

}  // namespace

Meter::Meter(size_t max_work) : work_left_(max_work) {
  REINS_CHECK(running == nullptr);
  running = this;
}

Meter::~Meter() { running = nullptr; }

void Meter::Spend(size_t work) {
  if (running == nullptr) return;
  if (work > running->work_left_) throw TemplateError("the template does too much work; look for a runaway loop");
  running->work_left_ -= work;
}

Meter::Memory::~Memory() {
  if (meter_ != nullptr) meter_->bytes_ -= bytes_;
}

void Meter::Memory::Grow(size_t bytes) {
  if (running == nullptr) return;
  Spend(bytes);
  meter_ = running;
  bytes_ += bytes;
  meter_->bytes_ += bytes;
  if (meter_->bytes_ > kMaxBytes) {
    throw TemplateError("the template holds more than " + std::to_string(kMaxBytes >> 20U) + " MiB of values at once");
  }
}

Meter::Step::Step() {
  Spend(kWorkOfStep);
  if (running->depth_ == kMaxDepth) throw TemplateError("macros or filters call each other too deeply");
  ++running->depth_;
}

Meter::Step::~Step() { --running->depth_; }

}  // namespace reins::jinja
