#include "spec/config/key_table.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "spec/config/algorithms.h"

namespace reins::config {
namespace {

constexpr const char* kOnlyTowerFreezes = "only the vision tower can be frozen; LoRA trains less of the rest";
constexpr const char* kNoExperts = "mixtures of experts are not implemented";
constexpr const char* kNoFp8 = "FP8 is not implemented";
constexpr const char* kNoQuantization = "NVFP4 and other quantization are not implemented";
constexpr const char* kNoCrossTokenizer = "cross-tokenizer distillation is not implemented";
constexpr const char* kNoGym = "NeMo Gym is not implemented";
constexpr const char* kOnlyAdamW = "optimizers other than plain AdamW are not implemented";
constexpr const char* kStartFromModel = "a job starts from a Hugging Face model, which model_name names";

using Rules = std::vector<KeyRule>;

// Adds the rules for the keys of one section. `names` are separated by spaces.
class Section {
 public:
  Section(Rules& rules, std::string key) : rules_(rules), key_(std::move(key)) {}

  Section& Obeyed(const char* names) { return Add(names, {.key_class = KeyClass::kObeyed}); }
  Section& NoEffect(const char* names) { return Add(names, {.key_class = KeyClass::kNoEffect}); }
  Section& Only(const char* allowed, const char* names, const char* reason) {
    return Add(names, {.key_class = KeyClass::kRefused, .allowed = allowed, .reason = reason});
  }

 private:
  Section& Add(const char* names, KeyRule rule) {
    for (const absl::string_view name : absl::StrSplit(names, ' ')) {
      rule.key = absl::StrCat(key_, key_.empty() ? "" : ".", name);
      rules_.push_back(rule);
    }
    return *this;
  }

  Rules& rules_;
  std::string key_;
};

void AddRewardsAndAdvantages(Rules& rules, const std::string& algorithm) {
  Section(rules, algorithm)
      .Obeyed("overlong_filtering seq_logprob_error_threshold skip_reference_policy_logprobs_calculation")
      .Obeyed("use_dynamic_sampling batch_multiplier dynamic_sampling_max_gen_batches")
      .Obeyed("advantage_clip_low advantage_clip_high")
      .Only("null", "invalid_tool_call_advantage malformed_thinking_advantage", kNoGym)
      .NoEffect("calculate_advantages_on_gpu deduplicate_multimodal_data debug_payload_metrics");
  Section(rules, algorithm + ".reward_shaping")
      .Obeyed("enabled overlong_buffer_length overlong_buffer_penalty max_response_length stop_properly_penalty_coef");
  Section(rules, algorithm + ".reward_scaling").Obeyed("enabled source_min source_max target_min target_max");
  Section(rules, algorithm + ".async_" + algorithm)
      .Obeyed("enabled max_trajectory_age_steps warmup_generation_lead_steps")
      .Obeyed("in_flight_weight_updates recompute_kv_cache_after_weight_updates")
      .NoEffect("max_generation_failures drop_incomplete_targets_on_restore");
  Section(rules, "reward_penalties")
      .Only("false",
            "penalize_duplicated_reasoning penalize_empty_final_answer penalize_unwanted_tokens "
            "penalize_malformed_think_tag",
            kNoGym)
      .NoEffect("token_ids");
  Section(rules, "loss_fn")
      .Obeyed("reference_policy_kl_penalty reference_policy_kl_type kl_input_clamp_value kl_output_clamp_value")
      .Obeyed("ratio_clip_min ratio_clip_max ratio_clip_c token_level_loss force_on_policy_ratio")
      .Obeyed("use_importance_sampling_correction use_on_policy_kl_approximation truncated_importance_sampling_type")
      .Obeyed("truncated_importance_sampling_ratio truncated_importance_sampling_ratio_min")
      .Obeyed("sequence_level_importance_ratios use_cispo disable_ppo_ratio use_kl_in_reward")
      .Obeyed("positive_example_nll_weight");
}

void AddLoop(Rules& rules, const JobConfig& job) {
  Section own(rules, AlgorithmName(job.algorithm));
  own.Obeyed("seed");
  if (job.Generates()) own.Obeyed("max_rollout_turns max_environment_failure_rate");
  if (!job.Trains()) return;
  own.Obeyed("max_num_epochs max_num_steps val_period val_start_at val_at_start val_at_end");
  if (job.Generates()) {
    own.Obeyed("num_prompts_per_step num_generations_per_prompt max_val_samples val_batch_size")
        .Obeyed("val_num_generations_per_prompt stop_at_validation_metric stop_at_validation_threshold");
  } else {
    own.Obeyed("val_batches val_global_batch_size").NoEffect("val_micro_batch_size");
  }
}

void AddTokenizer(Rules& rules, const std::string& key) {
  Section(rules, key)
      .Obeyed("name chat_template chat_template_kwargs image.longest_edge image.do_image_splitting")
      .Only("{}", "tokenizer_kwargs", "the tokenizer is read as its files describe it")
      .NoEffect("use_fastokens use_processor audio video");
}

void AddLora(Rules& rules, const std::string& key) {
  Section(rules, key)
      .Obeyed("enabled dim alpha dropout dropout_position target_modules exclude_modules")
      .Only("null", "restore_from", "starting from an adapter is not implemented; merge it into the model");
}

void AddDtensor(Rules& rules, const std::string& model) {
  Section(rules, model + ".optimizer")
      .Only(
          "torch.optim.AdamW, transformer_engine.pytorch.optimizers.FusedAdam, "
          "transformer_engine.pytorch.optimizers.fused_adam.FusedAdam",
          "name", kOnlyAdamW);
  Section(rules, model + ".optimizer.kwargs")
      .Obeyed("lr weight_decay betas eps")
      .Only("false", "amsgrad maximize", kOnlyAdamW)
      .Only("true", "adam_w_mode bias_correction", kOnlyAdamW)
      .NoEffect("foreach fused master_weights master_weight_dtype store_param_remainders")
      .NoEffect("exp_avg_dtype exp_avg_sq_dtype");
  Section(rules, model + ".scheduler").Obeyed("name kwargs milestones");
  Section(rules, model + ".dtensor_cfg")
      .Obeyed("tensor_parallel_size context_parallel_size")
      .Only("1", "expert_parallel_size", kNoExperts)
      .NoEffect(
          "enabled _v2 dp_replicate_size sequence_parallel activation_checkpointing cpu_offload custom_parallel_plan")
      .NoEffect("env_vars clear_cache_every_n_steps defer_fsdp_grad_sync moe_parallelizer checkpoint");
  Section(rules, model + ".dtensor_cfg.automodel_kwargs.freeze_config")
      .Obeyed("freeze_vision_tower")
      .Only("false", "freeze_language_model freeze_embeddings", kOnlyTowerFreezes)
      .NoEffect("freeze_audio_tower freeze_video_embedder");
  AddLora(rules, model + ".dtensor_cfg.lora_cfg");
  Section(rules, model + ".dtensor_cfg.lora_cfg").Obeyed("match_all_linear lora_A_init").NoEffect("use_triton");
}

void AddMegatron(Rules& rules, const std::string& megatron) {
  Section(rules, megatron)
      .Obeyed("enabled tensor_model_parallel_size pipeline_model_parallel_size context_parallel_size")
      .Only("1", "expert_model_parallel_size expert_tensor_parallel_size", kNoExperts)
      .Only("0", "mtp_num_layers", "multi-token prediction is not implemented")
      .Only("{}", "model_overrides", "only hf_config_overrides can change the model")
      .Only("null", "te_precision_config_file", kNoQuantization);
  for (const std::string& section : {megatron, megatron + ".freeze_config"}) {
    Section(rules, section)
        .Obeyed("freeze_vision_model")
        .Only("false", "freeze_language_model freeze_vision_projection", kOnlyTowerFreezes)
        .NoEffect("freeze_sound_encoder freeze_sound_projection");
  }
  AddLora(rules, megatron + ".peft");
  Section(rules, megatron + ".peft")
      .Obeyed("lora_A_init_method")
      .Only("zero", "lora_B_init_method", "an adapter starts as no change to the model")
      .NoEffect("lora_dtype a2a_experimental share_expert_adapters");
  Section(rules, megatron + ".fp8_cfg").Only("false", "enabled", kNoFp8);
  Section(rules, megatron + ".fp4_cfg").Only("false", "enabled", kNoQuantization);
  Section(rules, megatron + ".optimizer")
      .Obeyed("lr min_lr weight_decay adam_beta1 adam_beta2 adam_eps clip_grad")
      .Only("adam", "optimizer", kOnlyAdamW)
      .NoEffect("sgd_momentum bf16 fp16 params_dtype use_distributed_optimizer use_precision_aware_optimizer")
      .NoEffect("optimizer_cpu_offload optimizer_offload_fraction overlap_cpu_optimizer_d2h_h2d")
      .NoEffect("exp_avg_dtype exp_avg_sq_dtype store_param_remainders main_grads_dtype main_params_dtype");
  Section(rules, megatron + ".scheduler")
      .Obeyed("lr_decay_style lr_decay_iters lr_warmup_iters lr_warmup_init")
      .Obeyed("start_weight_decay end_weight_decay weight_decay_incr_style")
      .NoEffect("override_opt_param_scheduler");
}

// What policy, value and teacher share. Recipes copy one to make another, so each takes the keys of all.
void AddModel(Rules& rules, const std::string& model) {
  Section(rules, model)
      .Obeyed("model_name hf_config_overrides train_global_batch_size max_total_sequence_length precision")
      .Obeyed("max_grad_norm micro_batch_tokens freeze_vision_tower")
      .Only("null", "quant_cfg", kNoQuantization)
      .Only("null", "pretrained_checkpoint", kStartFromModel)
      .Only("null", "worker_extension_cls_fqn", "Python class paths are not implemented")
      .NoEffect("is_vlm")
      .NoEffect("train_micro_batch_size logprob_batch_size generation_batch_size logprob_chunk_size")
      .NoEffect("sequence_packing dynamic_batching make_sequence_length_divisible_by offload_optimizer_for_logprob")
      .NoEffect("refit_buffer_size_gb activation_checkpointing_enabled fsdp_offload_enabled env_vars")
      .NoEffect("quant_batch_size quant_calib_data quant_calib_size quant_sequence_length")
      .NoEffect("disable_modelopt_layer_spec dequantize_base_checkpoint");
  AddTokenizer(rules, model + ".tokenizer");
  AddDtensor(rules, model);
  AddMegatron(rules, model + ".megatron_cfg");
  Section(rules, model + ".draft").Only("false", "enabled", "training a draft model is not implemented");
  Section(rules, model + ".router_replay").Only("false", "enabled", kNoExperts);
}

void AddGeneration(Rules& rules, const std::string& generation) {
  Section(rules, generation)
      .Obeyed("max_new_tokens temperature top_p top_k val_temperature val_top_p val_top_k")
      .Obeyed("stop_token_ids stop_strings ignore_eos kv_cache_tokens model_name")
      .Only("null", "quant_cfg", kNoQuantization)
      .Only("false", "real_quant", kNoQuantization)
      .Only("[]", "bad_words", "banning words is not implemented")
      .NoEffect("backend port_range_low port_range_high refit_transport refit_cfg real_quant_export_cpu_offload")
      .NoEffect("real_quant_ignore use_async_rollouts trtllm_kwargs sglang_kwargs dynamo_cfg");
  Section(rules, generation + ".colocated").Obeyed("enabled resources.gpus_per_node resources.num_nodes");
  for (const GenerationBackend& backend : GenerationBackends()) {
    Section(rules, absl::StrCat(generation, ".", backend.section))
        .Obeyed(backend.length_key)
        .Obeyed(backend.tensor_key)
        .Obeyed(backend.pipeline_key)
        .Only("auto, bfloat16, float32", backend.precision_key, "FP8 and float16 are not implemented");
  }
  Section(rules, generation + ".vllm_cfg")
      .Only("1", "expert_parallel_size", kNoExperts)
      .Only("auto", "kv_cache_dtype", kNoFp8)
      .Only("processed_logprobs", "logprobs_mode", "log-probs always follow temperature, top-k and top-p")
      .NoEffect("gpu_memory_utilization");
  Section(rules, generation + ".vllm_kwargs").Obeyed("hf_overrides").Only("null", "quantization", kNoQuantization);
  Section(rules, generation + ".sglang_cfg")
      .NoEffect("dp_size")
      .Only("1", "ep_size", kNoExperts)
      .Only("null", "quantization", kNoQuantization);
  Section(rules, generation + ".trtllm_cfg").Only("1", "moe_tensor_parallel_size moe_expert_parallel_size", kNoExperts);
}

void AddPolicy(Rules& rules, const JobConfig& job) {
  if (!job.Trains()) {
    AddGeneration(rules, "generation");
    AddTokenizer(rules, "tokenizer");
    Section(rules, "generation").Obeyed("num_prompts_per_step");
    return;
  }
  AddModel(rules, "policy");
  AddGeneration(rules, "policy.generation");
  Section head(rules, "policy.reward_model_cfg");
  if (job.algorithm == Algorithm::kRm) {
    head.Only("true", "enabled", "rm trains a reward model")
        .Only("bradley_terry", "reward_model_type", "other reward models are not implemented");
  } else {
    head.Only("false", "enabled", "only rm trains a reward model").NoEffect("reward_model_type");
  }
}

void AddAlgorithm(Rules& rules, const JobConfig& job) {
  switch (job.algorithm) {
    case Algorithm::kGrpo:
      AddRewardsAndAdvantages(rules, "grpo");
      Section(rules, "grpo").Obeyed("normalize_rewards use_leave_one_out_baseline");
      Section(rules, "grpo.adv_estimator")
          .Obeyed("normalize_rewards use_leave_one_out_baseline minus_baseline reward_weights")
          .Only("grpo, gdpo, reinforce_plus_plus", "name",
                "use grpo, gdpo or reinforce_plus_plus; opd belongs to NeMo Gym, which is not implemented");
      Section(rules, "bench").Obeyed("model prompts generations prompt_tokens median sigma cap steps");
      break;
    case Algorithm::kPpo:
      AddRewardsAndAdvantages(rules, "ppo");
      Section(rules, "ppo").Obeyed("ppo_epochs policy_training_start_step");
      Section(rules, "ppo.adv_estimator")
          .Obeyed("name gae_lambda gae_gamma gae_lambda_value gae_lambda_policy length_adaptive_alpha")
          .Obeyed("normalize_advantages");
      Section(rules, "value_loss_fn").Obeyed("scale cliprange");
      AddModel(rules, "value");
      Section(rules, "value").NoEffect("generation");
      Section(rules, "value.reward_model_cfg")
          .Only("regression", "reward_model_type", "a value model is trained by regression")
          .NoEffect("enabled");
      break;
    case Algorithm::kSft:
      Section(rules, "sft").Obeyed("only_unmask_final");
      break;
    case Algorithm::kDpo:
      Section(rules, "dpo")
          .Obeyed("reference_policy_kl_penalty preference_average_log_probs sft_average_log_probs")
          .Obeyed("preference_loss_weight sft_loss_weight");
      break;
    case Algorithm::kRm:
      break;
    case Algorithm::kDistillation:
      Section(rules, "distillation").Obeyed("topk_logits_k");
      Section(rules, "loss_fn")
          .Obeyed("kl_type mixed_kl_weight zero_outside_topk")
          .Only("null",
                "alpha ce_loss_scale dynamic_loss_scaling exact_token_match_only gold_loss kd_loss_mode kl_loss_weight "
                "normalize_teacher_by_vocab reverse_kl sum_weights_metric temperature uncommon_topk vocab_topk "
                "xtoken_loss projection_matrix_path",
                kNoCrossTokenizer);
      AddModel(rules, "teacher");
      Section(rules, "teacher").NoEffect("reward_model_cfg");
      Section(rules, "teacher.generation").Obeyed("temperature");
      break;
    case Algorithm::kEval:
      Section(rules, "eval").Obeyed("metric num_tests_per_prompt k_value save_path");
      break;
  }
}

void AddDataset(Rules& rules, const char* entry, const JobConfig& job) {
  constexpr const char* kForPrompts =
      "math_hf_data_processor, default, math_data_processor, vlm_hf_data_processor, multichoice_qa_processor, "
      "helpsteer3_data_processor";
  const char* preference_or_sft = job.UsesPairs() ? "preference_preprocessor" : "sft_processor";
  Section section(rules, entry);
  section.Obeyed("dataset_name data_path split input_key output_key extract_answer prompt_file system_prompt_file")
      .Obeyed("split_validation_size repeat seed size operators min_operand max_operand")
      .Obeyed("chat_key system_key system_prompt tool_key prompt_key chosen_key rejected_key")
      .Obeyed("subset file_format max_samples skip_bad_rows image_key download_dir verifiable_only require_valid")
      .Only(job.Generates() ? kForPrompts : preference_or_sft, "processor", "other processors are not implemented")
      .NoEffect("data_files text_key characters_per_sample use_preserving_dataset");
  if (job.Generates()) {
    section.Obeyed("env_name");
  } else {
    section.NoEffect("env_name");
  }
}

void AddData(Rules& rules, const JobConfig& job) {
  Section data(rules, "data");
  data.Obeyed("shuffle max_input_seq_length add_bos add_eos add_generation_prompt")
      .Only("false", "use_multiple_dataloader", "a loader for each data set is not implemented yet")
      .NoEffect("num_workers num_prompts_per_dataloader custom_dataloader add_system_prompt");
  if (job.Trains()) {
    for (const char* entry : {"data.train", "data.validation", "data.default"}) AddDataset(rules, entry, job);
    data.Only("null",
              "dataset_name data_path split repeat prompt_file system_prompt_file processor env_name file_format "
              "problem_key solution_key",
              "directly under data it belongs to eval; a training job has it under data.train or data.default");
  } else {
    AddDataset(rules, "data", job);
    data.Obeyed("problem_key solution_key")
        .Only("null", "train validation default", "an evaluation has its data set's keys directly under data");
  }
  if (job.UsesPairs()) {
    data.Obeyed("val_data_paths");
  } else {
    data.Only("null", "val_data_paths", "it belongs to dpo and rm");
  }
}

// An entry's env_name chooses among these, except that the puzzle and NeMo Gym bring their own data.
void AddEnvironments(Rules& rules, const std::vector<std::string>& own_names) {
  Section(rules, "env").Only("false", "should_use_nemo_gym", kNoGym).NoEffect("nemo_gym should_log_nemo_gym_responses");
  Section(rules, "env.math").Obeyed("math_verify_impl verifier_type").NoEffect("num_workers");
  Section(rules, "env.math_multi_reward").NoEffect("num_workers math_verify_impl verifier_type");
  Section(rules, "env.code")
      .Obeyed("terminate_on_evaluation timeout_seconds memory_limit_mib disk_limit_mib max_output_bytes num_workers")
      .Obeyed("max_sandboxes interpreter math_verify_impl verifier_type");
  AddModel(rules, "env.reward_model");
  Section(rules, "env.reward_model")
      .Obeyed("max_model_len")
      .Only("null", "checkpoint_path", "make it a model with reins export, and name that in model_name")
      .Only("true", "reward_model_cfg.enabled", "the model must give scores")
      .Only("bradley_terry", "reward_model_cfg.reward_model_type", "other reward models are not implemented")
      .NoEffect("enabled processor batch_size resources");
  Section(rules, "env.code_jaccard").NoEffect("num_workers stop_strings");
  Section(rules, "env.sliding_puzzle_game.cfg").Obeyed("game_config.size game_config.shuffle_moves max_moves");
  for (const char* vision : {"env.vlm", "env.clevr-cogent", "env.geometry3k", "env.refcoco"}) {
    Section(rules, vision).Obeyed("reward_functions").NoEffect("num_workers");
  }
  for (const std::string& name : own_names) {
    Section(rules, "env." + name)
        .Obeyed("command env_vars num_workers python interpreter interface weights kwargs address tls ca_file token")
        .Obeyed("timeout_seconds startup_timeout_seconds concurrency tools stop_strings reward_functions");
  }
}

void AddRunning(Rules& rules) {
  Section(rules, "checkpointing")
      .Obeyed("enabled checkpoint_dir save_period keep_top_k metric_name higher_is_better checkpoint_must_save_by")
      .Obeyed("ft_save_period ft_keep_latest_k save_optimizer save_consolidated allow_changes")
      .Only("null", "pretrained_checkpoint", kStartFromModel)
      .NoEffect("model_save_format is_async model_cache_dir model_repo_id load_replay_buffer");
  Section(rules, "logger")
      .Obeyed("log_dir num_val_samples_to_print max_sample_log_mib tensorboard_enabled wandb_enabled mlflow_enabled")
      .NoEffect("swanlab_enabled tensorboard swanlab monitor_gpus gpu_monitoring");
  Section(rules, "logger.wandb")
      .Obeyed("project name entity id resume group job_type tags notes mode resume_from fork_from settings")
      .NoEffect("log_nemo_gym_full_result_tables dir config force reinit save_code");
  Section(rules, "logger.mlflow").Obeyed("tracking_uri experiment_name run_name run_id artifact_location");
  Section(rules, "cluster")
      .Obeyed("device num_nodes gpus_per_node memory_limit_gib max_restarts stall_timeout_seconds")
      .NoEffect("master_port_range_low master_port_range_high segment_size");
  Section(rules, "")
      .Only("null", "async_rl", "asynchronous training is set by grpo.async_grpo or ppo.async_ppo")
      .Only("null", "teachers", kNoCrossTokenizer)
      .Only("null", "on_policy_distillation", kNoGym)
      .NoEffect("data_plane");
}

// Refuses the top-level sections for which this algorithm has no rule.
void AddOtherAlgorithms(Rules& rules) {
  const auto refuse = [&](const char* names, const char* reason) {
    for (const absl::string_view name : absl::StrSplit(names, ' ')) {
      const std::string prefix = absl::StrCat(name, ".");
      if (std::ranges::none_of(rules, [&](const KeyRule& rule) { return rule.key.starts_with(prefix); })) {
        Section(rules, "").Only("null", std::string(name).c_str(), reason);
      }
    }
  };
  for (const auto& [algorithm, name] : kAlgorithms) refuse(name, "a job has one algorithm");
  refuse("bench", "a benchmark runs grpo");
  refuse("value value_loss_fn", "it belongs to ppo");
  refuse("teacher", "it belongs to distillation");
  refuse("loss_fn", "it belongs to grpo, ppo and distillation");
  refuse("reward_penalties", "it belongs to grpo and ppo");
  refuse("generation tokenizer", "at the top level it belongs to eval; a training job has it under policy");
  refuse("policy", "an evaluation has generation.model_name, generation and tokenizer in its place");
}

}  // namespace

Rules KeyRules(const JobConfig& job, const std::vector<std::string>& own_environments) {
  Rules rules;
  AddLoop(rules, job);
  AddAlgorithm(rules, job);
  AddPolicy(rules, job);
  AddData(rules, job);
  AddEnvironments(rules, own_environments);
  AddRunning(rules);
  AddOtherAlgorithms(rules);
  return rules;
}

bool TakesList(const std::string& section) {
  static const std::vector<std::string> sections{"data.train", "data.validation", "policy.scheduler", "value.scheduler",
                                                 "teacher.scheduler"};
  return std::ranges::count(sections, section) > 0;
}

bool TakesAnyKey(const std::string& section) {
  static const std::vector<std::string> names{"megatron_cfg", "fp8_cfg", "fp4_cfg", "draft",
                                              "vllm_kwargs",  "wandb",   "mlflow",  "automodel_kwargs"};
  const std::string name = section.substr(section.rfind('.') + 1);
  return section == "teacher.generation" || std::ranges::count(names, name) > 0 ||
         std::ranges::any_of(GenerationBackends(),
                             [&](const GenerationBackend& backend) { return name == backend.section; });
}

const std::vector<GenerationBackend>& GenerationBackends() {
  static const std::vector<GenerationBackend> backends{
      {"vllm", "vllm_cfg", "max_model_len", "precision", "tensor_parallel_size", "pipeline_parallel_size"},
      {"dynamo", "vllm_cfg", "max_model_len", "precision", "tensor_parallel_size", "pipeline_parallel_size"},
      {"sglang", "sglang_cfg", "context_length", "dtype", "tp_size", "pp_size"},
      {"trtllm", "trtllm_cfg", "max_model_len", "precision", "tensor_parallel_size", "pipeline_parallel_size"},
      {"megatron", "mcore_generation_config", "max_model_len", "precision", "tensor_model_parallel_size",
       "pipeline_model_parallel_size"},
  };
  return backends;
}

}  // namespace reins::config
