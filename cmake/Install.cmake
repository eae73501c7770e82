# What `make install` and `make package` hold:
#
#   bin/              reins and reins-worker
#   lib/reins/        Every library that they load, but for glibc's and the NVIDIA driver's
#   share/reins/      Recipes, examples, deployment files and environment.proto
#   share/doc/reins/  The manual, and the licences

set(CMAKE_INSTALL_MESSAGE NEVER)

# DT_RPATH, and not DT_RUNPATH: it comes before a user's LD_LIBRARY_PATH, it also serves the libraries' own needs, and
# no child program inherits it. BundleLibraries.cmake removes the wheels' folders from it. CMake's own rewriting would
# leave an empty entry in the build's programs, which would then load libraries from the working directory.
function(reins_install target destination)
  set(folders $ORIGIN/../lib/reins $ORIGIN ${ARGN})
  set_target_properties(${target} PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${folders}" INSTALL_RPATH_USE_LINK_PATH ON)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  install(TARGETS ${target} DESTINATION ${destination})
endfunction()

reins_install(reins bin)
set(nvidia ${REINS_TORCH_DIR}/../nvidia)
reins_install(reins-worker bin ${REINS_TORCH_DIR}/lib ${nvidia}/cu13/lib)
if(TARGET reins-arrow)
  reins_install(reins-arrow lib/reins ${REINS_ARROW_DIR})
endif()

if(REINS_WITH_CUDA)
  # What libtorch opens by name: NVRTC, for the operations that it compiles on first use, and the part of cuDNN that
  # tells its version. The engine has no convolution or solver, and its attention never goes to cuDNN.
  set(loaded_later ${REINS_TORCH_DIR}/lib/libcaffe2_nvrtc.so)
  foreach(folder ${REINS_TORCH_DIR}/lib ${nvidia}/*/lib)
    file(GLOB found ${folder}/libnvrtc-builtins.so.* ${folder}/libcudnn_graph.so.*)
    list(APPEND loaded_later ${found})
  endforeach()
  # cuSPARSE has a DT_RUNPATH, so it would look for this on LD_LIBRARY_PATH first, were it not loaded already.
  file(GLOB jit_link ${nvidia}/cu13/lib/libnvJitLink.so.*)
  if(jit_link)
    target_link_options(reins-worker PRIVATE LINKER:--no-as-needed,${jit_link},--as-needed)
  endif()
endif()

install(DIRECTORY ${PROJECT_BINARY_DIR}/share/reins DESTINATION share PATTERN __pycache__ EXCLUDE)
install(DIRECTORY docs DESTINATION share/doc/reins)
install(FILES README.md CHANGELOG.md LICENSE DESTINATION share/doc/reins)
install(CODE "
  set(PROGRAMS [[$<TARGET_FILE:reins>;$<TARGET_FILE:reins-worker>]])
  set(ARROW_MODULE [[$<$<TARGET_EXISTS:reins-arrow>:$<TARGET_FILE:reins-arrow>>]])
  set(LOADED_LATER [[${loaded_later}]])
  set(PORTABLE_RUNTIME [[${REINS_DEPS}/runtime/lib]])
  set(SOURCE [[${PROJECT_SOURCE_DIR}]])")
install(SCRIPT cmake/BundleLibraries.cmake)

set(flavour cpu)
if(REINS_WITH_CUDA)
  set(flavour cuda13)
endif()
add_custom_target(archive USES_TERMINAL VERBATIM
  COMMAND ${PROJECT_SOURCE_DIR}/scripts/make-archive.sh ${PROJECT_BINARY_DIR}
          reins-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}-${flavour})
add_dependencies(archive reins reins-worker)
