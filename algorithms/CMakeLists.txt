add_subdirectory(checks)

reins_library(algorithms
  SOURCES
    # The loop.
    algorithm.cpp data_cursor.cpp job.cpp log_folder.cpp loop.cpp sample_log.cpp step_summary.cpp tensorboard.cpp
    # Checkpoints.
    checkpoint_dir.cpp checkpoint_policy.cpp checkpoint_writer.cpp resume.cpp training_info.cpp
    # What algorithms share.
    advantages.cpp batch_columns.cpp eval_files.cpp eval_scores.cpp policy_gradient.cpp prompt_data.cpp rewards.cpp rollout.cpp
    rollout_algorithm.cpp rollout_metrics.cpp step_samples.cpp training_call.cpp
    example_batch.cpp example_data.cpp supervised_algorithm.cpp
    # A file for each algorithm.
    distillation.cpp dpo.cpp eval.cpp grpo.cpp ppo.cpp rm.cpp sft.cpp
  USES reins_data reins_environments reins_tensorboard_proto)
