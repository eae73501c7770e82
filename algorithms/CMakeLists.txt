add_subdirectory(checks)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS logs/tracker.py)
file(READ logs/tracker.py TRACKER_SCRIPT)
configure_file(logs/tracker_script.cpp.in tracker_script.cpp @ONLY)

reins_library(algorithms
  SOURCES
    algorithm.cpp
    data_cursor.cpp
    distillation.cpp
    dpo.cpp
    eval.cpp
    grpo.cpp
    job.cpp
    loop.cpp
    ppo.cpp
    rm.cpp
    sft.cpp
    training_call.cpp
    checkpoints/checkpoint_dir.cpp
    checkpoints/checkpoint_policy.cpp
    checkpoints/checkpoint_writer.cpp
    checkpoints/disk_room.cpp
    checkpoints/resume.cpp
    checkpoints/training_info.cpp
    logs/eval_files.cpp
    logs/log_folder.cpp
    logs/sample_log.cpp
    logs/step_summary.cpp
    logs/tensorboard.cpp
    logs/tracker.cpp
    ${CMAKE_CURRENT_BINARY_DIR}/tracker_script.cpp
    rollouts/advantages.cpp
    rollouts/batch_columns.cpp
    rollouts/dialogue.cpp
    rollouts/eval_scores.cpp
    rollouts/exchange.cpp
    rollouts/failure_watch.cpp
    rollouts/lead.cpp
    rollouts/learning_watch.cpp
    rollouts/policy_gradient.cpp
    rollouts/prompt_data.cpp
    rollouts/reward_model.cpp
    rollouts/rewards.cpp
    rollouts/rollout.cpp
    rollouts/rollout_algorithm.cpp
    rollouts/rollout_metrics.cpp
    rollouts/rollout_source.cpp
    rollouts/step_samples.cpp
    supervised/example_batch.cpp
    supervised/example_data.cpp
    supervised/supervised_algorithm.cpp
  USES reins_data reins_environments reins_tensorboard_proto)
