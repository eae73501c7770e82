reins_test(algorithms SOURCES advantages_test.cpp async_test.cpp rollout_algorithms_test.cpp supervised_test.cpp loop_test.cpp checkpoint_test.cpp USES reins_algorithms reins_byte_model)

add_executable(advantage_probe advantage_probe.cpp)
target_link_libraries(advantage_probe PRIVATE reins_algorithms)
target_compile_options(advantage_probe PRIVATE -O0)
set_target_properties(advantage_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
