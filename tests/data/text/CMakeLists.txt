reins_test(text SOURCES text_test.cpp USES reins_text)

add_executable(text_probe text_probe.cpp)
target_link_libraries(text_probe PRIVATE reins_text)
set_target_properties(text_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
