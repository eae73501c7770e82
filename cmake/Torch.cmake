# Finds libtorch and, if there is one, the CUDA compiler. Defines reins_torch and REINS_WITH_CUDA.

set(REINS_TORCH_DIR "" CACHE PATH "libtorch: the folder with include/ and lib/, such as a torch wheel's")
option(REINS_CUDA "Build the GPU kernels if nvcc is found" ON)

if(NOT REINS_TORCH_DIR)
  file(GLOB REINS_TORCH_DIR "${REINS_DEPS}/venv/lib/python3.*/site-packages/torch")
endif()
if(NOT EXISTS "${REINS_TORCH_DIR}/lib/libtorch_cpu.so")
  message(FATAL_ERROR "libtorch was not found. Run scripts/install-deps.sh, or set -DREINS_TORCH_DIR to your own.")
endif()

add_library(reins_torch INTERFACE)
# Searched last, because the wheel's copies of Protobuf and fmt would shadow the system's.
target_compile_options(reins_torch INTERFACE "SHELL:-idirafter ${REINS_TORCH_DIR}/include")
target_link_libraries(reins_torch INTERFACE ${REINS_TORCH_DIR}/lib/libtorch_cpu.so ${REINS_TORCH_DIR}/lib/libc10.so)

set(REINS_WITH_CUDA OFF)
find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(CMAKE_CUDA_COMPILER)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_version)
endif()
if(NOT REINS_CUDA OR NOT CMAKE_CUDA_COMPILER)
  message(STATUS "Building for CPUs only: nvcc was not found, or REINS_CUDA is off")
elseif(NOT nvcc_version MATCHES "release 13\\.")
  message(STATUS "Building for CPUs only: ${CMAKE_CUDA_COMPILER} is not from CUDA 13, as libtorch is")
elseif(NOT EXISTS "${REINS_TORCH_DIR}/lib/libtorch_cuda.so")
  message(STATUS "Building for CPUs only: this libtorch has no CUDA")
else()
  set(REINS_WITH_CUDA ON)
endif()

if(REINS_WITH_CUDA)
  # Machine code for A100, H100, B200 and their kin; later GPUs compile the B200's PTX when they first load it.
  set(CMAKE_CUDA_ARCHITECTURES "80-real;90-real;100" CACHE STRING "GPU architectures")
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)
  enable_language(CUDA)

  # One CUDA runtime in the process: the one that libtorch loads.
  find_library(REINS_CUDART NAMES libcudart.so.13 REQUIRED
    HINTS ${REINS_TORCH_DIR}/../nvidia/cu13/lib ${REINS_TORCH_DIR}/lib ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES})
  target_include_directories(reins_torch SYSTEM INTERFACE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_compile_definitions(reins_torch INTERFACE REINS_WITH_CUDA)
  target_link_libraries(reins_torch INTERFACE
    ${REINS_TORCH_DIR}/lib/libtorch_cuda.so ${REINS_TORCH_DIR}/lib/libc10_cuda.so ${REINS_CUDART})
endif()
