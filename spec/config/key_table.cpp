#include "spec/config/key_table.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>

namespace reins::config {
namespace {

constexpr const char* kOneWorker = "Reins runs one worker, on one device";
constexpr const char* kNoLora = "LoRA is not implemented";
constexpr const char* kNoQuantization = "quantization is not implemented";

// Adds the rules for the keys of one section. `names` are separated by spaces.
class Section {
 public:
  Section(std::vector<KeyRule>& rules, std::string key) : rules_(rules), key_(std::move(key)) {}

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

  std::vector<KeyRule>& rules_;
  std::string key_;
};

void AddAlgorithms(std::vector<KeyRule>& rules) {
  Section(rules, "")
      .Only("null", "ppo", "ppo is not implemented")
      .Only("null", "sft", "sft is not implemented")
      .Only("null", "dpo", "dpo is not implemented")
      .Only("null", "rm", "rm (reward-model training) is not implemented")
      .Only("null", "distillation", "distillation is not implemented")
      .Only("null", "eval", "eval is not implemented")
      .Only("null", "value value_loss_fn", "it belongs to ppo")
      .Only("null", "teacher teachers on_policy_distillation", "distillation is not implemented")
      .Only("null", "generation tokenizer", "at the top level it belongs to eval; a training job has it under policy")
      .Only("null", "async_rl", "asynchronous training is not implemented")
      .NoEffect("data_plane");
  Section(rules, "grpo")
      .Obeyed("num_prompts_per_step num_generations_per_prompt max_num_epochs max_num_steps seed overlong_filtering")
      .Obeyed("normalize_rewards use_leave_one_out_baseline advantage_clip_low advantage_clip_high")
      .Obeyed("val_period val_start_at val_at_start val_at_end max_val_samples val_batch_size")
      .Obeyed("val_num_generations_per_prompt stop_at_validation_metric stop_at_validation_threshold")
      .Obeyed("skip_reference_policy_logprobs_calculation")
      .Only("1", "max_rollout_turns", "multi-turn rollouts are not implemented")
      .Only("false", "use_dynamic_sampling", "dynamic sampling is not implemented")
      .Only("1", "batch_multiplier", "dynamic sampling is not implemented")
      .Only("null", "seq_logprob_error_threshold", "masking by log-prob error is not implemented")
      .Only("null", "invalid_tool_call_advantage malformed_thinking_advantage", "NeMo Gym is not implemented")
      .NoEffect("dynamic_sampling_max_gen_batches calculate_advantages_on_gpu")
      .NoEffect("deduplicate_multimodal_data debug_payload_metrics");
  Section(rules, "grpo.adv_estimator")
      .Obeyed("normalize_rewards use_leave_one_out_baseline")
      .Only("grpo", "name", "other advantage estimators are not implemented")
      .NoEffect("minus_baseline reward_weights");
  Section(rules, "grpo.reward_shaping")
      .Only("false", "enabled", "reward shaping is not implemented")
      .NoEffect("overlong_buffer_length overlong_buffer_penalty max_response_length stop_properly_penalty_coef");
  Section(rules, "grpo.reward_scaling")
      .Only("false", "enabled", "reward scaling is not implemented")
      .NoEffect("source_min source_max target_min target_max");
  Section(rules, "grpo.async_grpo")
      .Only("false", "enabled", "asynchronous training is not implemented")
      .NoEffect("max_trajectory_age_steps in_flight_weight_updates recompute_kv_cache_after_weight_updates")
      .NoEffect("max_generation_failures");
  Section(rules, "reward_penalties")
      .Only("false",
            "penalize_duplicated_reasoning penalize_empty_final_answer penalize_unwanted_tokens "
            "penalize_malformed_think_tag",
            "reward penalties are not implemented")
      .NoEffect("token_ids");
}

void AddLoss(std::vector<KeyRule>& rules) {
  Section(rules, "loss_fn")
      .Obeyed("reference_policy_kl_penalty reference_policy_kl_type kl_input_clamp_value kl_output_clamp_value")
      .Obeyed("ratio_clip_min ratio_clip_max ratio_clip_c token_level_loss force_on_policy_ratio")
      .Obeyed("use_importance_sampling_correction use_on_policy_kl_approximation")
      .Only("null",
            "truncated_importance_sampling_type truncated_importance_sampling_ratio "
            "truncated_importance_sampling_ratio_min",
            "truncated importance sampling is not implemented")
      .Only("false", "sequence_level_importance_ratios", "GSPO is not implemented")
      .Only("false", "use_cispo", "CISPO is not implemented")
      .Only("false", "disable_ppo_ratio", "the REINFORCE loss is not implemented")
      .Only("false", "use_kl_in_reward", "KL in the reward is not implemented")
      .Only("0", "positive_example_nll_weight", "the loss on positive examples is not implemented")
      .Only("null",
            "kl_type mixed_kl_weight zero_outside_topk alpha ce_loss_scale dynamic_loss_scaling exact_token_match_only "
            "gold_loss kd_loss_mode kl_loss_weight normalize_teacher_by_vocab reverse_kl sum_weights_metric "
            "temperature uncommon_topk vocab_topk xtoken_loss",
            "it belongs to distillation");
}

void AddPolicy(std::vector<KeyRule>& rules) {
  Section(rules, "policy")
      .Obeyed("model_name hf_config_overrides train_global_batch_size max_total_sequence_length precision")
      .Obeyed("max_grad_norm micro_batch_tokens")
      .Only("null", "quant_cfg", kNoQuantization)
      .NoEffect("train_micro_batch_size logprob_batch_size generation_batch_size logprob_chunk_size")
      .NoEffect("sequence_packing dynamic_batching make_sequence_length_divisible_by offload_optimizer_for_logprob")
      .NoEffect("refit_buffer_size_gb activation_checkpointing_enabled")
      .NoEffect("quant_batch_size quant_calib_data quant_calib_size quant_sequence_length");
  Section(rules, "policy.tokenizer")
      .Obeyed("name chat_template chat_template_kwargs")
      .NoEffect("use_fastokens audio video");
  Section(rules, "policy.optimizer")
      .Only(
          "torch.optim.AdamW, transformer_engine.pytorch.optimizers.FusedAdam, "
          "transformer_engine.pytorch.optimizers.fused_adam.FusedAdam",
          "name", "optimizers other than AdamW are not implemented");
  Section(rules, "policy.optimizer.kwargs")
      .Obeyed("lr weight_decay betas eps")
      .Only("false", "amsgrad maximize", "only plain AdamW is implemented")
      .Only("true", "adam_w_mode bias_correction", "only plain AdamW is implemented")
      .NoEffect("foreach fused master_weights store_param_remainders exp_avg_dtype exp_avg_sq_dtype");
  Section(rules, "policy.scheduler").Obeyed("name kwargs milestones");
  Section(rules, "policy.draft")
      .Only("false", "enabled", "training a draft model is not implemented")
      .NoEffect("model_name loss_weight num_layers aux_layer_indices");
  Section(rules, "policy.reward_model_cfg")
      .Only("false", "enabled", "reward models are not implemented")
      .NoEffect("reward_model_type");
  Section(rules, "policy.router_replay").Only("false", "enabled", "mixtures of experts are not implemented");
}

void AddTrainingBackends(std::vector<KeyRule>& rules) {
  constexpr const char* kLoraShape = "dim alpha dropout dropout_position target_modules exclude_modules";
  Section(rules, "policy.dtensor_cfg")
      .Only("1", "tensor_parallel_size context_parallel_size dp_replicate_size", kOneWorker)
      .NoEffect("enabled _v2 sequence_parallel activation_checkpointing cpu_offload custom_parallel_plan")
      .NoEffect("automodel_kwargs env_vars clear_cache_every_n_steps");
  Section(rules, "policy.dtensor_cfg.lora_cfg")
      .Only("false", "enabled", kNoLora)
      .NoEffect(kLoraShape)
      .NoEffect("match_all_linear lora_A_init use_triton");
  Section(rules, "policy.megatron_cfg")
      .Obeyed("enabled")
      .Only("1",
            "tensor_model_parallel_size pipeline_model_parallel_size context_parallel_size "
            "expert_model_parallel_size expert_tensor_parallel_size",
            kOneWorker)
      .Only("0", "mtp_num_layers", "multi-token prediction is not implemented")
      .Only("{}", "model_overrides", "only policy.hf_config_overrides can change the model");
  Section(rules, "policy.megatron_cfg.peft")
      .Only("false", "enabled", kNoLora)
      .NoEffect(kLoraShape)
      .NoEffect("lora_A_init_method lora_B_init_method lora_dtype a2a_experimental");
  Section(rules, "policy.megatron_cfg.fp8_cfg")
      .Only("false", "enabled", "fp8 is not implemented")
      .NoEffect("fp8 fp8_recipe fp8_param");
  Section(rules, "policy.megatron_cfg.optimizer")
      .Obeyed("lr min_lr weight_decay adam_beta1 adam_beta2 adam_eps clip_grad")
      .Only("adam", "optimizer", "optimizers other than AdamW are not implemented")
      .NoEffect("sgd_momentum bf16 fp16 params_dtype use_distributed_optimizer use_precision_aware_optimizer")
      .NoEffect("optimizer_cpu_offload optimizer_offload_fraction overlap_cpu_optimizer_d2h_h2d");
  Section(rules, "policy.megatron_cfg.scheduler")
      .Obeyed("lr_decay_style lr_decay_iters lr_warmup_iters lr_warmup_init")
      .Obeyed("start_weight_decay end_weight_decay weight_decay_incr_style");
}

void AddGeneration(std::vector<KeyRule>& rules) {
  Section(rules, "policy.generation")
      .Obeyed("max_new_tokens temperature top_p top_k val_temperature val_top_p val_top_k")
      .Obeyed("stop_token_ids stop_strings ignore_eos kv_cache_tokens")
      .Only("null", "quant_cfg", kNoQuantization)
      .NoEffect("backend port_range_low port_range_high refit_transport refit_cfg real_quant_export_cpu_offload")
      .NoEffect("use_async_rollouts vllm_kwargs trtllm_kwargs dynamo_cfg");
  Section(rules, "policy.generation.colocated").Only("true", "enabled", kOneWorker).NoEffect("resources");
  for (const GenerationBackend& backend : GenerationBackends()) {
    Section(rules, absl::StrCat("policy.generation.", backend.section))
        .Obeyed(backend.length_key)
        .Obeyed(backend.precision_key);
  }
  Section(rules, "policy.generation.vllm_cfg")
      .Only("1", "tensor_parallel_size pipeline_parallel_size expert_parallel_size", kOneWorker)
      .Only("auto", "kv_cache_dtype", "a quantized KV cache is not implemented")
      .Only("processed_logprobs", "logprobs_mode", "log-probs always follow temperature, top-k and top-p")
      .NoEffect("gpu_memory_utilization");
  Section(rules, "policy.generation.sglang_cfg").Only("1", "tp_size pp_size dp_size ep_size", kOneWorker);
  Section(rules, "policy.generation.trtllm_cfg")
      .Only("1", "tensor_parallel_size moe_tensor_parallel_size moe_expert_parallel_size", kOneWorker);
}

void AddData(std::vector<KeyRule>& rules) {
  for (const char* entry : {"data.train", "data.validation", "data.default"}) {
    Section(rules, entry)
        .Obeyed("dataset_name data_path split input_key output_key extract_answer prompt_file system_prompt_file")
        .Obeyed("split_validation_size repeat seed size operators min_operand max_operand")
        .Only("math_hf_data_processor", "processor", "other processors are not implemented")
        .Only("math", "env_name", "other environments are not implemented")
        .Only("null", "max_samples", "cutting a data set short is not implemented")
        .NoEffect("subset data_files text_key characters_per_sample")
        .NoEffect("chat_key system_key system_prompt tool_key prompt_key chosen_key rejected_key");
  }
  Section(rules, "data")
      .Obeyed("shuffle max_input_seq_length")
      .Only("false", "use_multiple_dataloader", "a loader for each data set is not implemented")
      .Only("null",
            "dataset_name split repeat prompt_file system_prompt_file processor env_name file_format problem_key "
            "solution_key",
            "directly under data it belongs to eval; a training job has it under data.train or data.default")
      .Only("null", "val_data_paths", "it belongs to dpo and rm")
      .NoEffect("num_workers num_prompts_per_dataloader custom_dataloader")
      .NoEffect("add_bos add_eos add_generation_prompt add_system_prompt");
  // An entry's env_name chooses among these.
  Section(rules, "env")
      .NoEffect("math_multi_reward code code_jaccard reward_model sliding_puzzle_game")
      .NoEffect("vlm clevr-cogent geometry3k refcoco");
  Section(rules, "env.math")
      .Obeyed("math_verify_impl")
      .Only("math", "verifier_type", "multiple-choice verifiers are not implemented")
      .NoEffect("num_workers");
}

void AddRunning(std::vector<KeyRule>& rules) {
  Section(rules, "checkpointing")
      .Obeyed("enabled")
      .Only("null", "checkpoint_must_save_by", "a save deadline is not implemented")
      .NoEffect("checkpoint_dir save_period keep_top_k metric_name higher_is_better save_optimizer")
      .NoEffect("ft_save_period ft_keep_latest_k model_save_format save_consolidated");
  Section(rules, "logger")
      .Obeyed("log_dir num_val_samples_to_print max_sample_log_mib")
      .NoEffect("tensorboard_enabled wandb_enabled mlflow_enabled swanlab_enabled tensorboard wandb mlflow swanlab")
      .NoEffect("monitor_gpus gpu_monitoring");
  Section(rules, "cluster")
      .Obeyed("device memory_limit_gib")
      .Only("1", "gpus_per_node num_nodes", kOneWorker)
      .NoEffect("master_port_range_low master_port_range_high segment_size");
  Section(rules, "bench").Obeyed("model prompts generations prompt_tokens median sigma cap steps");
}

std::vector<KeyRule> MakeRules() {
  std::vector<KeyRule> rules;
  for (const auto add : {AddAlgorithms, AddLoss, AddPolicy, AddTrainingBackends, AddGeneration, AddData, AddRunning}) {
    add(rules);
  }
  return rules;
}

}  // namespace

const std::vector<KeyRule>& KeyRules() {
  static const std::vector<KeyRule> rules = MakeRules();
  return rules;
}

bool TakesList(const std::string& section) {
  return section == "data.train" || section == "data.validation" || section == "policy.scheduler";
}

bool TakesAnyKey(const std::string& section) {
  return section == "policy.megatron_cfg" ||
         std::ranges::any_of(GenerationBackends(), [&](const GenerationBackend& backend) {
           return section == absl::StrCat("policy.generation.", backend.section);
         });
}

const std::vector<std::string>& AlgorithmSections() {
  static const std::vector<std::string> sections{"grpo", "ppo", "sft", "dpo", "rm", "distillation", "eval"};
  return sections;
}

const std::vector<GenerationBackend>& GenerationBackends() {
  static const std::vector<GenerationBackend> backends{
      {"vllm", "vllm_cfg", "max_model_len", "precision"},
      {"dynamo", "vllm_cfg", "max_model_len", "precision"},
      {"sglang", "sglang_cfg", "context_length", "dtype"},
      {"trtllm", "trtllm_cfg", "max_model_len", "precision"},
      {"megatron", "mcore_generation_config", "max_model_len", "precision"},
  };
  return backends;
}

}  // namespace reins::config
