# The language: files and overrides to a tree of values.
reins_library(recipe
  SOURCES tree.cpp scalars.cpp yaml.cpp overrides.cpp expression.cpp interpolation.cpp recipe.cpp redaction.cpp
    foreign_keys.cpp shipped_recipes.cpp
  USES reins_base yaml-cpp)

reins_library(config
  SOURCES
    # The meaning: that tree to a JobConfig.
    key_table.cpp key_check.cpp key_list.cpp setting.cpp file_pattern.cpp
    job_config.cpp algorithms.cpp dataset_names.cpp model_overrides.cpp
    checkpointing_section.cpp cluster_section.cpp data_section.cpp logger_section.cpp loop_section.cpp lora_section.cpp
    env_section.cpp external_section.cpp shell_words.cpp
    loss_section.cpp optimizer_section.cpp policy_section.cpp reward_section.cpp
    # The workers: that JobConfig to a layout, the settings of each engine, and an estimate of a step.
    job_layout.cpp engine_settings.cpp step_estimate.cpp
  USES reins_recipe reins_spec)
