reins_library(algorithms
  SOURCES
    # The loop.
    algorithm.cpp data_cursor.cpp job.cpp log_folder.cpp loop.cpp sample_log.cpp step_summary.cpp tensorboard.cpp
    # What algorithms share.
    advantages.cpp batch_columns.cpp eval_files.cpp eval_scores.cpp policy_gradient.cpp rewards.cpp rollout.cpp
    rollout_algorithm.cpp rollout_metrics.cpp step_samples.cpp training_call.cpp
    # A file for each algorithm.
    distillation.cpp eval.cpp grpo.cpp ppo.cpp
  USES reins_data reins_environments reins_tensorboard_proto)
