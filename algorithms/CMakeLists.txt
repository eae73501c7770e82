reins_library(algorithms
  SOURCES
    # The loop.
    algorithm.cpp data_cursor.cpp job.cpp log_folder.cpp loop.cpp sample_log.cpp step_summary.cpp tensorboard.cpp
    # What algorithms share.
    advantages.cpp rollout.cpp rollout_metrics.cpp training_call.cpp
    # A file for each algorithm.
    grpo.cpp
  USES reins_data reins_environments reins_tensorboard_proto)
