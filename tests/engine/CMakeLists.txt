reins_test(scheduler SOURCES forest_work_test.cpp scheduler_test.cpp USES reins_engine_plans)

reins_test(engine SOURCES attention_test.cpp engine_test.cpp kernels_test.cpp USES reins_engine reins_torch)
target_precompile_headers(engine_test PRIVATE <ATen/ATen.h> <gtest/gtest.h>)

add_executable(engine_probe engine_probe.cpp)
target_link_libraries(engine_probe PRIVATE reins_engine)
set_target_properties(engine_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
