reins_library(spec
  SOURCES adapters.cpp batch.cpp checkpoint.cpp h100_costs.cpp memory_plan.cpp packing.cpp parallel.cpp parameters.cpp model_shape.cpp schedule.cpp sliding_board.cpp step_time.cpp workload.cpp
  USES reins_base)

add_subdirectory(config)
