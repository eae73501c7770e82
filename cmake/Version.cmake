# Gives `reins` the text of --version. A new commit compiles one small file again, and links that one program.

set(kernels "CPUs only")
if(REINS_WITH_CUDA)
  get_target_property(hopper reins_hopper_kernels CUDA_ARCHITECTURES)
  set(machine_code ${CMAKE_CUDA_ARCHITECTURES} ${hopper})
  list(FILTER machine_code EXCLUDE REGEX "-virtual$")
  list(TRANSFORM machine_code REPLACE "^([0-9]+[a-z]?).*" "sm_\\1")
  list(SORT machine_code COMPARE NATURAL)
  set(ptx ${CMAKE_CUDA_ARCHITECTURES})
  list(FILTER ptx EXCLUDE REGEX "-real$")
  list(TRANSFORM ptx REPLACE "^([0-9]+[a-z]?).*" "compute_\\1")
  string(JOIN " " kernels "CUDA ${CMAKE_CUDA_COMPILER_VERSION}:" ${machine_code} ${ptx})
endif()

file(STRINGS ${REINS_TORCH_DIR}/include/torch/headeronly/version.h libtorch REGEX "^ *\"[0-9.]+\"")
string(REGEX MATCH "[0-9.]+" libtorch "${libtorch}")

set(version_source ${PROJECT_BINARY_DIR}/cli/version.cpp)
add_custom_target(reins_version BYPRODUCTS ${version_source}
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUTPUT=${version_source} -DVERSION=${PROJECT_VERSION}
          -DKERNELS=${kernels} -DLIBTORCH=${libtorch} -P ${PROJECT_SOURCE_DIR}/cmake/WriteVersion.cmake
  VERBATIM)
target_sources(reins PRIVATE ${version_source})
add_dependencies(reins reins_version)
