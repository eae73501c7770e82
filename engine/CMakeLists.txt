# The decisions, which need no tensors.
reins_library(engine_plans
  SOURCES generation/scheduler.cpp input_checks.cpp kernels/decode_work.cpp kernels/forest_work.cpp
  USES reins_spec)

reins_library(engine
  SOURCES
    device/device.cpp
    engine.cpp
    generation/decode_runner.cpp
    kernels/kernels.cpp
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
    parallel/backends.cpp
    parallel/context_attention.cpp
    parallel/group.cpp
    parallel/mesh.cpp
    parallel/row_share.cpp
    parallel/weight_links.cpp
    training/batch_pass.cpp
    training/gradients.cpp
    training/head.cpp
    training/learner.cpp
    training/optimizer.cpp
    vision/image_rows.cpp
    vision/tower.cpp
    vision/tower_block.cpp
  USES reins_engine_plans)
target_link_libraries(reins_engine PRIVATE reins_torch)
set_source_files_properties(parallel/backends.cpp PROPERTIES
  COMPILE_DEFINITIONS "USE_DISTRIBUTED;USE_C10D_GLOO;USE_C10D_NCCL" SKIP_PRECOMPILE_HEADERS ON
  COMPILE_FLAGS -idirafter${REINS_TORCH_DIR}/include/torch/csrc/api/include)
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
  reins_library(hopper_kernels
    SOURCES
      kernels/hopper/forest_attention.cu
      kernels/hopper/forest_attention_backward.cu
      kernels/hopper/gated_product.cu
      kernels/hopper/head_log_probs.cu
      kernels/hopper/narrow_product.cu
    USES ${REINS_CUDART})
  # No other architecture has these instructions, later ones included.
  set_target_properties(reins_hopper_kernels PROPERTIES CUDA_ARCHITECTURES 90a-real)
  foreach(kernels reins_cuda_kernels reins_hopper_kernels)
    target_compile_options(${kernels} PRIVATE -Xcompiler=-Wall $<$<BOOL:${REINS_WERROR}>:--Werror=all-warnings>)
    target_link_libraries(reins_engine PRIVATE ${kernels})
  endforeach()
  target_sources(reins_engine PRIVATE device/cuda_device.cpp kernels/cuda/fused_attention.cpp
    kernels/cuda/fused_kernels.cpp kernels/hopper/hopper_kernels.cpp)
  # That of the NCCL that libtorch was built with, on which the size of its classes depends.
  find_path(REINS_NCCL_INCLUDE nccl.h REQUIRED HINTS ${REINS_TORCH_DIR}/../nvidia/nccl/include)
  set_source_files_properties(parallel/backends.cpp PROPERTIES COMPILE_OPTIONS "-isystem;${REINS_NCCL_INCLUDE}")
endif()
