add_subdirectory(config)
reins_test(spec SOURCES planning_test.cpp USES reins_spec)
