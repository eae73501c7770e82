#pragma once

// The engine as the actors see it. No libtorch type crosses this header.

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "spec/batch.h"
#include "spec/generation.h"
#include "spec/memory_plan.h"
#include "spec/model_shape.h"
#include "spec/settings.h"
#include "spec/training.h"

namespace reins {

// Asked after each token of response number `index`, whose tokens so far are `tokens`. The engine itself ends a
// response only at max_new_tokens.
using StopRule = std::function<std::optional<StopReason>(const GroupRequest& request, int index, const Tokens& tokens)>;

struct EngineUsage {
  int64_t peak_memory_bytes = 0;
  int64_t graphs_captured = 0;
  int64_t decode_steps = 0;
  int64_t preemptions = 0;
};

// Folders of safetensors. A model with none gets random weights.
struct JobWeights {
  std::optional<std::filesystem::path> policy, value, teacher, reward;
};

// Writes a saved state into an existing folder. It holds its own copy, so any thread may call it, at any later time.
using StateWriter = std::function<void(const std::filesystem::path& folder)>;

// Where ranks leave each other their addresses. Any thread may call it.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  virtual void Set(const std::string& key, const std::string& value) = 0;
  // Waits until the key is set. Throws if it never can be.
  virtual std::string Get(const std::string& key) = 0;
};

// A worker's place among the engines that work as one: the trainers, or one tensor group of separate generators.
struct Seat {
  int64_t rank = 0;
  std::string team = "trainers";           // Unique in the job, and the same for all its ranks.
  int device = 0;                          // Among the GPUs that the process sees, modulo their number.
  int64_t neighbours = 1;                  // The job's workers on this node, this one included.
  std::string host = "127.0.0.1";          // This node's address, as other nodes reach it.
  std::shared_ptr<Rendezvous> rendezvous;  // The job's. Null will do for a job of one worker.
};

// One trainers' tensor group and one of separate generators, between which the policy's weights travel.
struct WeightLink {
  std::string name;  // Never used twice in a job.
  ParallelLayout sender;
  int64_t receivers = 1;
};

// A worker's models. The policy both generates and trains. One thread makes the engine and makes every call.
// With several ranks, all of a team make the same calls in the same order, except that each of the policy's tensor
// groups generates on its own.
// Input that does not fit the model or the plan throws InputError; a device failure throws another std::exception.
class Engine {
 public:
  static std::unique_ptr<Engine> Create(const JobShapes& shapes, const JobWeights& weights,
                                        const EngineSettings& settings, StopRule stop_rule, const Seat& seat = {},
                                        TileReader read_tiles = {});
  // What PlanMemory would be given for that seat. It makes no CUDA context.
  static DeviceBudget Survey(DeviceChoice choice, const Seat& seat);
  virtual ~Engine() = default;

  virtual std::string DeviceName() const = 0;
  virtual const MemoryPlan& Plan() const = 0;
  virtual EngineUsage Usage() const = 0;

  // Generation. Results repeat exactly if the same groups are submitted before the same Advance calls.
  virtual void Submit(GroupRequest request) = 0;
  // For a conversation that awaits its next turn. Until then it does not count as generating, though it holds its
  // cache: so unless the settings have trains_while_generating, it may only be ended once training has begun.
  virtual void Continue(NextTurn turn) = 0;
  virtual bool Generating() const = 0;
  // Runs one decode step, and returns the groups and turns that have finished.
  virtual std::vector<GeneratedGroup> Advance() = 0;

  // Whether all ranks of this one's tensor group say yes. It does not wait for the device, so they can ask before each
  // decode step whether to make their next call first, and so make it before the same Advance.
  virtual bool AllAgree(bool yes) = 0;

  // Called on every rank of both ends of a link, at about the same time. Weights go in buckets, and land exactly as the
  // trainers hold them, whatever the two layouts are. Responses in progress carry on under them.
  //
  // The sender's call is the exception to the rule of one thread: make it on another, so that the engine outlasts a
  // receiver that dies. No step may be applied until it has returned or the link was dropped. Any thread may drop a
  // link, which makes a call on it throw, though perhaps only minutes later. A receiver that threw holds torn weights.
  virtual void SendWeights(const WeightLink& link) = 0;
  virtual void ReceiveWeights(const WeightLink& link, int32_t weight_version) = 0;
  virtual void DropLink(const std::string& name) = 0;
  // The policy's optimizer steps so far, or those that ReceiveWeights was last told.
  virtual int32_t WeightVersion() const = 0;

  // The calls below need Generating() to be false, unless the settings have trains_while_generating.
  //
  // Those that take a batch work on one for each replica of the role's layout. The replica's first rank is given it,
  // and may be given one with no samples; the other ranks are given empty ones, and their results are to be ignored.

  // One value per continuation token, 0 where the token mask is 0. A language model gives log-probs: the policy's
  // follow temperature, top-k and top-p, the reference's temperature alone. A value model gives the value of the state
  // before the token. A reward model instead gives one value per sample, read after its last token.
  virtual std::vector<float> Score(Role role, const Batch& batch) = 0;

  // One optimizer step of the policy or the value model: begin, accumulate any number of batches, apply. Absent masks
  // count as all ones. Besides them, each loss reads these columns, and reports these metrics:
  //
  //   policy        Advantages and generation log-probs; reference log-probs with a KL penalty; rewards with the NLL
  //                 term. Without previous log-probs they are taken to be the current ones, which is exact in the first
  //                 optimizer step after a rollout. Reports loss, kl_penalty, probs_ratio and the other ratios and
  //                 errors.
  //   value         Returns and previous values. Reports loss, vf_clipfrac, returns_mean, values_mean, returns_sq_mean,
  //                 residual_sq_mean, values_min and values_max.
  //   supervised    Reports loss and num_unmasked_tokens.
  //   DPO           Reference log-probs. Samples come in pairs, chosen then rejected, with one sample mask and at
  //                 best one prompt. Reports loss, preference_loss, sft_loss, accuracy, rewards_chosen_mean and
  //                 rewards_rejected_mean.
  //   reward model  Pairs, as for DPO. Reports loss, accuracy, rewards_chosen_mean and rewards_rejected_mean.
  //   distillation  Nothing: the teacher runs inside the call, so its logits are never stored. Reports loss.
  virtual void BeginStep(Role role, const Denominators& denominators) = 0;
  virtual Accumulated Accumulate(Role role, const Batch& batch) = 0;
  virtual Applied ApplyStep(Role role, const OptimizerRates& rates) = 0;
  // What Accumulate would return, with no gradient and no dropout.
  virtual Accumulated Evaluate(Role role, const Batch& batch, const Denominators& denominators) = 0;

  // Starts to set aside the host memory that saves will take, so that the first holds training up no more than others.
  virtual void PrepareToSave(bool /*with_optimizer*/) {}
  // Copies a trained model's state to host memory. The writer makes, in float32 and under the names of
  // spec/parameters.h or, with LoRA, of spec/adapters.h:
  //
  //   weights/                               What is trained, as SafetensorsReader::OpenModel reads it.
  //   progress.json                          The number of optimizer steps.
  //   optimizer/mean/, optimizer/variance/   Adam's moments, if asked for.
  //
  // Every rank's writer adds its own files to the same folder. They hold whole tensors, and load into any layout.
  virtual StateWriter SaveState(Role role, bool with_optimizer) = 0;
  // Where the folder has no optimizer/, Adam starts afresh. The reference is left as it is.
  virtual void LoadState(Role role, const std::filesystem::path& folder) = 0;

  // For tests. The first writes, as safetensors, the float32 gradient accumulated since BeginStep, after which the step
  // can only be applied. The second writes the weights that generation reads, of the policy's first tensor group.
  virtual void SaveGradients(Role role, const std::filesystem::path& folder) = 0;
  virtual void SaveGenerationWeights(const std::filesystem::path& folder) = 0;
};

}  // namespace reins
