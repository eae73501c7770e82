add_subdirectory(text)

reins_library(byte_model SOURCES byte_model.cpp USES reins_test_support reins_config)
reins_test(data SOURCES data_test.cpp examples_test.cpp export_test.cpp USES reins_data reins_byte_model)

add_executable(fetch_model fetch_model.cpp)
target_link_libraries(fetch_model PRIVATE reins_data)
set_target_properties(fetch_model PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_executable(prompt_probe prompt_probe.cpp)
target_link_libraries(prompt_probe PRIVATE reins_data)
target_compile_options(prompt_probe PRIVATE -O0)
set_target_properties(prompt_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
