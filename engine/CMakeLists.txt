# The decisions, which need no tensors.
reins_library(engine_plans
  SOURCES generation/scheduler.cpp input_checks.cpp kernels/decode_work.cpp
  USES reins_spec)

reins_library(engine
  SOURCES
    device/device.cpp
    engine.cpp
    generation/decode_runner.cpp
    kernels/plain_attention.cpp
    kernels/plain_kernels.cpp
    kernels/product.cpp
    losses/loss.cpp
    losses/policy_loss.cpp
    losses/preference_losses.cpp
    losses/readout.cpp
    losses/token_losses.cpp
    model/block.cpp
    model/decoder.cpp
    model/linear.cpp
    model/rotation_table.cpp
    model/weight_files.cpp
    model/weights.cpp
    training/batch_pass.cpp
    training/learner.cpp
    training/optimizer.cpp
  USES reins_engine_plans)
target_link_libraries(reins_engine PRIVATE reins_torch)
target_precompile_headers(reins_engine PRIVATE <ATen/ATen.h>)

if(REINS_WITH_CUDA)
  reins_library(cuda_kernels
    SOURCES
      kernels/cuda/adamw.cu
      kernels/cuda/decode_attention.cu
      kernels/cuda/join_attention.cu
      kernels/cuda/log_probs.cu
      kernels/cuda/norm.cu
      kernels/cuda/rotate.cu
      kernels/cuda/sample.cu
      kernels/cuda/subset_log_probs.cu
      kernels/cuda/swiglu.cu
      kernels/cuda/thresholds.cu
    USES ${REINS_CUDART})
  target_compile_options(reins_cuda_kernels PRIVATE -Xcompiler=-Wall $<$<BOOL:${REINS_WERROR}>:--Werror=all-warnings>)
  target_sources(reins_engine PRIVATE
    device/cuda_device.cpp kernels/cuda/fused_attention.cpp kernels/cuda/fused_kernels.cpp)
  target_link_libraries(reins_engine PRIVATE reins_cuda_kernels)
endif()
