reins_test(workers SOURCES chunks_test.cpp workers_test.cpp USES reins_workers)

add_executable(fake_worker fake_worker.cpp)
target_link_libraries(fake_worker PRIVATE reins_workers)
set_target_properties(fake_worker PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
