#pragma once

#include <gtest/gtest.h>

#include "base/gpus.h"
#include "engine/device/device.h"
#include "engine/kernels/cuda/fused_kernels.h"
#include "engine/kernels/hopper/hopper_kernels.h"

namespace reins::testing {

// Null where there is none.
inline Device* Gpu() {
  static Device* const gpu = FindGpus().empty() ? nullptr : OpenGpu(0).release();
  return gpu;
}

// |actual - expected| / |expected| in the L2 norm; NaN if any value is.
inline double RelativeError(const Tensor& actual, const Tensor& expected) {
  const Tensor exact = expected.to(at::kCPU, at::kDouble);
  return (actual.to(at::kCPU, at::kDouble).reshape(exact.sizes()) - exact).norm().item<double>() /
         std::max(exact.norm().item<double>(), 1e-30);
}

// A bfloat16 value is off by at most 2^-8 and on average a third of that, and two paths may round either way.
inline constexpr double kBf16Rounding = 3e-3;
// Results in float32 differ by the order of sums and by the fast exponential.
inline constexpr double kFloatRounding = 2e-5;

enum class KernelSet : uint8_t { kPortable, kHopper };

// Compares each set of fused kernels that the GPU can run with their plain twins.
class FusedTest : public ::testing::TestWithParam<KernelSet> {
 protected:
  void SetUp() override {
    if (Gpu() == nullptr) GTEST_SKIP() << "needs a GPU";
#ifdef REINS_WITH_CUDA
    fused_ = GetParam() == KernelSet::kPortable ? &FusedKernels() : &HopperKernels();
#endif
    if (GetParam() == KernelSet::kHopper && fused_ != &Gpu()->KernelsFor(at::kBFloat16)) {
      GTEST_SKIP() << "needs an H100 or H200";
    }
    at::manual_seed(1);
  }

  const Kernels& fused() const { return *fused_; }

  static Tensor Random(at::IntArrayRef sizes, at::ScalarType type = at::kBFloat16, double scale = 1) {
    return (at::randn(sizes) * scale).to(Gpu()->Torch(), type);
  }
  // For outputs, so that an element left unwritten shows.
  static Tensor Poisoned(at::IntArrayRef sizes, at::ScalarType type = at::kBFloat16) {
    return at::full(sizes, NAN, at::device(Gpu()->Torch()).dtype(type));
  }

  // `run` takes a set of kernels and returns every result. It gets the same random numbers both times.
  template <typename Run>
  void ExpectTwinsAgree(const Run& run, double bf16_tolerance = kBf16Rounding) const {
    at::manual_seed(2);
    const std::vector<Tensor> plain = run(PlainKernels());
    at::manual_seed(2);
    const std::vector<Tensor> actual = run(fused());
    for (size_t i = 0; i < plain.size(); ++i) {
      EXPECT_LE(RelativeError(actual[i], plain[i]), plain[i].dtype() == at::kBFloat16 ? bf16_tolerance : kFloatRounding)
          << "result " << i << " of shape " << plain[i].sizes();
    }
  }

 private:
  const Kernels* fused_ = nullptr;
};

}  // namespace reins::testing
