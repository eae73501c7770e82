#include "spec/config/foreign_keys.h"

#include <absl/strings/str_cat.h>

#include <array>

#include "base/error.h"
#include "spec/config/tree.h"

namespace reins::config {
namespace {

constexpr auto kForeignKeys = std::to_array<ForeignKey>({
    {"TRL", "model_name_or_path", "policy.model_name"},
    {"TRL", "model", "policy.model_name"},
    {"TRL", "dataset_name", "data.train.data_path"},
    {"TRL", "output_dir", "checkpointing.checkpoint_dir"},
    {"TRL", "learning_rate", "policy.optimizer.kwargs.lr"},
    {"TRL", "max_steps", "grpo.max_num_steps"},
    {"TRL", "num_train_epochs", "grpo.max_num_epochs"},
    {"TRL", "num_generations", "grpo.num_generations_per_prompt"},
    {"TRL", "max_completion_length", "policy.generation.max_new_tokens"},
    {"TRL", "max_length", "policy.max_total_sequence_length"},
    {"TRL", "beta", "loss_fn.reference_policy_kl_penalty"},
    {"TRL", "epsilon", "loss_fn.ratio_clip_min"},
    {"TRL", "epsilon_high", "loss_fn.ratio_clip_max"},
    {"TRL", "save_steps", "checkpointing.save_period"},
    {"TRL", "eval_steps", "grpo.val_period"},
    {"TRL", "use_peft", "policy.dtensor_cfg.lora_cfg.enabled"},
    {"TRL", "lora_r", "policy.dtensor_cfg.lora_cfg.dim"},
    {"TRL", "lora_alpha", "policy.dtensor_cfg.lora_cfg.alpha"},
    {"veRL", "actor_rollout_ref.model.path", "policy.model_name"},
    {"veRL", "actor_rollout_ref.actor.optim.lr", "policy.optimizer.kwargs.lr"},
    {"veRL", "actor_rollout_ref.rollout.n", "grpo.num_generations_per_prompt"},
    {"veRL", "data.train_files", "data.train.data_path"},
    {"veRL", "data.val_files", "data.validation.data_path"},
    {"veRL", "data.train_batch_size", "grpo.num_prompts_per_step"},
    {"veRL", "data.max_prompt_length", "data.max_input_seq_length"},
    {"veRL", "data.max_response_length", "policy.generation.max_new_tokens"},
    {"veRL", "trainer.total_epochs", "grpo.max_num_epochs"},
    {"veRL", "trainer.save_freq", "checkpointing.save_period"},
    {"veRL", "trainer.nnodes", "cluster.num_nodes"},
    {"veRL", "trainer.n_gpus_per_node", "cluster.gpus_per_node"},
});

}  // namespace

std::vector<ForeignKey> ForeignKeysIn(const Json& tree) {
  std::vector<ForeignKey> found;
  for (const ForeignKey& key : kForeignKeys) {
    if (Find(tree, SplitKey(key.theirs)) != nullptr) found.push_back(key);
  }
  return found;
}

void RefuseForeignRecipe(const Json& tree, const std::string& file) {
  const std::vector<ForeignKey> keys = ForeignKeysIn(tree);
  if (keys.size() < 2) return;
  std::string message =
      absl::StrCat(file, " has ", keys.front().system, "'s keys, and Reins reads NeMo RL's. Copy the ",
                   "shipped recipes with `reins recipes DIR`, and carry your values over to one:");
  for (const ForeignKey& key : keys) absl::StrAppend(&message, "\n  ", key.theirs, " -> ", key.ours);
  throw InputError(message);
}

}  // namespace reins::config
