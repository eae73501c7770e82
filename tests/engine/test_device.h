#pragma once

#include <gtest/gtest.h>

#include "engine/device/device.h"

namespace reins::testing {

// Null where there is none.
inline Device* Gpu() {
  static Device* const gpu = [] {
    std::string why_not;
    return SurveyGpus(why_not).empty() ? nullptr : OpenGpu(0).release();
  }();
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

// Compares the fused kernels with their plain twins, on the GPU.
class FusedTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (Gpu() == nullptr) GTEST_SKIP() << "needs a GPU";
    at::manual_seed(1);
  }

  static Tensor Random(at::IntArrayRef sizes, at::ScalarType type = at::kBFloat16, double scale = 1) {
    return (at::randn(sizes) * scale).to(Gpu()->Torch(), type);
  }
  // For outputs, so that an element left unwritten shows.
  static Tensor Poisoned(at::IntArrayRef sizes, at::ScalarType type = at::kBFloat16) {
    return at::full(sizes, NAN, at::device(Gpu()->Torch()).dtype(type));
  }

  // `run` takes a set of kernels and returns every result. It gets the same random numbers both times.
  template <typename Run>
  static void ExpectTwinsAgree(const Run& run, double bf16_tolerance = kBf16Rounding) {
    at::manual_seed(2);
    const std::vector<Tensor> plain = run(PlainKernels());
    at::manual_seed(2);
    const std::vector<Tensor> fused = run(Gpu()->KernelsFor(at::kBFloat16));
    for (size_t i = 0; i < plain.size(); ++i) {
      EXPECT_LE(RelativeError(fused[i], plain[i]), plain[i].dtype() == at::kBFloat16 ? bf16_tolerance : kFloatRounding)
          << "result " << i << " of shape " << plain[i].sizes();
    }
  }
};

}  // namespace reins::testing
