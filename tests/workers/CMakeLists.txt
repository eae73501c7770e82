reins_test(workers SOURCES chunks_test.cpp workers_test.cpp USES reins_workers)

add_executable(fake_worker fake_worker.cpp)
target_link_libraries(fake_worker PRIVATE reins_workers)
set_target_properties(fake_worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_executable(resave_probe resave_probe.cpp)
target_link_libraries(resave_probe PRIVATE reins_engine reins_data)
set_target_properties(resave_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
