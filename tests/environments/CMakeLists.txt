reins_test(environments SOURCES math_test.cpp USES reins_environments)

add_executable(math_probe math_probe.cpp)
target_link_libraries(math_probe PRIVATE reins_environments)
set_target_properties(math_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
