reins_test(base SOURCES host_memory_test.cpp parallel_test.cpp safetensors_test.cpp USES reins_base)

add_executable(copy_safetensors copy_safetensors.cpp)
target_link_libraries(copy_safetensors PRIVATE reins_base)
set_target_properties(copy_safetensors PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
