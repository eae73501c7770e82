# The profiler uses the CUPTI that comes with the torch wheel.
set(cupti ${REINS_TORCH_DIR}/../nvidia/cu13)
if(REINS_WITH_CUDA AND EXISTS ${cupti}/lib/libcupti.so.13)
  add_library(kernel_times MODULE kernel_times.cpp)
  target_compile_options(kernel_times PRIVATE "SHELL:-idirafter ${cupti}/include")
  target_link_libraries(kernel_times PRIVATE reins_common reins_torch absl::str_format ${cupti}/lib/libcupti.so.13)
endif()

add_executable(service_bench service.cpp)
set_target_properties(service_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(service_bench PRIVATE reins_controller)

add_executable(driver_bench driver.cpp)
set_target_properties(driver_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(driver_bench PRIVATE reins_checks reins_controller reins_workers)

add_executable(tokenizer_bench tokenizer.cpp)
set_target_properties(tokenizer_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tokenizer_bench PRIVATE reins_text)
