#include "engine/parallel/backends.h"

#include <chrono>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#ifdef REINS_WITH_CUDA
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

#include "base/error.h"

namespace reins {
namespace {

constexpr std::chrono::hours kNever{24 * 7};

// As much of a store as making a connection takes.
class RendezvousStore final : public c10d::Store {
 public:
  RendezvousStore(std::shared_ptr<Rendezvous> rendezvous, std::string prefix)
      : rendezvous_(std::move(rendezvous)), prefix_(std::move(prefix)) {}

  c10::intrusive_ptr<Store> clone() override { return c10::make_intrusive<RendezvousStore>(rendezvous_, prefix_); }

  void set(const std::string& key, const std::vector<uint8_t>& value) override {
    rendezvous_->Set(prefix_ + key, {value.begin(), value.end()});
  }
  std::vector<uint8_t> get(const std::string& key) override {
    const std::string value = rendezvous_->Get(prefix_ + key);
    return {value.begin(), value.end()};
  }
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) get(key);
  }
  void wait(const std::vector<std::string>& keys, const std::chrono::milliseconds& /*timeout*/) override { wait(keys); }

  // NCCL's monitor asks whether another rank wants a dump, which none ever does.
  bool check(const std::vector<std::string>& /*keys*/) override { return false; }
  int64_t add(const std::string& /*key*/, int64_t /*value*/) override { Refuse(); }
  bool deleteKey(const std::string& /*key*/) override { Refuse(); }
  int64_t getNumKeys() override { Refuse(); }

 private:
  [[noreturn]] static void Refuse() { throw Error("libtorch asked more of the ranks' store than to set and get"); }

  std::shared_ptr<Rendezvous> rendezvous_;
  std::string prefix_;
};

std::shared_ptr<c10d::Backend> Shared(const c10::intrusive_ptr<c10d::Backend>& backend) {
  return {backend.get(), [backend](c10d::Backend* /*same*/) { backend->shutdown(); }};
}

}  // namespace

Group ConnectGroup(const Seat& seat, const std::string& name, int64_t rank, int64_t size, at::Device device) {
  if (size == 1) return {};
  REINS_CHECK(seat.rendezvous != nullptr);
  const auto store = c10::make_intrusive<RendezvousStore>(seat.rendezvous, name + "/");
#ifdef REINS_WITH_CUDA
  if (device.is_cuda()) {
    const auto options = c10d::ProcessGroupNCCL::Options::create();
    options->timeout = kNever;
    options->group_name = name;
    const auto nccl =
        c10::make_intrusive<c10d::ProcessGroupNCCL>(store, static_cast<int>(rank), static_cast<int>(size), options);
    nccl->eagerConnectSingleDevice(device);
    return {Shared(nccl), device};
  }
#endif
  const auto options = c10d::ProcessGroupGloo::Options::create(kNever);
  options->devices = {c10d::ProcessGroupGloo::createDeviceForHostname(seat.host)};
  return {Shared(c10::make_intrusive<c10d::ProcessGroupGloo>(store, static_cast<int>(rank), static_cast<int>(size),
                                                             options)),
          device};
}

}  // namespace reins
