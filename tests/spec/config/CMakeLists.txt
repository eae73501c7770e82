reins_test(config SOURCES recipe_test.cpp job_config_test.cpp algorithms_test.cpp layout_test.cpp redaction_test.cpp
  USES reins_config)

add_executable(config_probe probe.cpp)
target_link_libraries(config_probe PRIVATE reins_config)
target_compile_options(config_probe PRIVATE -O0)
set_target_properties(config_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
