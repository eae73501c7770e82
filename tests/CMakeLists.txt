find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

# reins_test(NAME SOURCES file... USES target...) makes the GoogleTest program NAME_test.
function(reins_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_executable(${name}_test ${ARG_SOURCES})
  target_link_libraries(${name}_test PRIVATE reins_test_support ${ARG_USES} GTest::gmock_main GTest::gmock rapidcheck)
  # Tests run for moments, so compiling them is what takes the time.
  target_compile_options(${name}_test PRIVATE -O0)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  gtest_discover_tests(${name}_test NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} PROPERTIES TIMEOUT 300 ENVIRONMENT RC_PARAMS=seed=1)
endfunction()

reins_library(test_support SOURCES support/files.cpp USES reins_base)

foreach(folder base spec data environments algorithms controller engine workers fuzz)
  add_subdirectory(${folder})
endforeach()
