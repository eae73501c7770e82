# The library sees the engine only as an interface, so it builds and is tested without libtorch.
reins_library(workers
  SOURCES actors.cpp engine_thread.cpp rendezvous.cpp stop_rule.cpp worker.cpp
  USES reins_config reins_images reins_proto reins_text)

add_executable(reins-worker main.cpp)
target_link_libraries(reins-worker PRIVATE reins_workers reins_engine)
