#pragma once

#include <vector>

#include "engine/model/block.h"
#include "engine/model/kv_cache.h"
#include "engine/parallel/mesh.h"
#include "engine/vision/tower.h"

namespace reins {

// Where a worker's models run. All that it refers to outlives them.
struct Placement {
  const Kernels& kernels;
  at::TensorOptions compute;
  const MemoryPlan& plan;
  int64_t max_positions;
  const TileReader& read_tiles;
};

// The rows of one forward pass, packed with no padding.
struct Pass {
  Tensor positions;  // int32 [rows].
  const Attention& attention;
  // With a cache, each row's key and value are written to its slot before attention.
  const KvCache* cache = nullptr;
  Tensor slots;
  DropoutKey dropout;
};

// Told by a backward pass when each block is about to add to its gradients, and when it has.
class BlockWatcher {
 public:
  virtual ~BlockWatcher() = default;

  virtual void BeforeBlock(int64_t block) = 0;
  virtual void AfterBlock(int64_t block) = 0;
};

// The one transformer, which both generates and trains. It reads its weights in place, so it sees every update.
class Decoder {
 public:
  Decoder(const ModelShape& shape, const ParameterTable& table, const ModelWeights& weights, const Placement& placement,
          Mesh mesh);
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  const ModelShape& shape() const { return shape_; }  // Of this rank's slices.
  int64_t whole_vocab() const { return whole_vocab_; }
  int64_t FirstToken() const { return mesh_.tensor.rank() * shape_.vocab; }  // Of this rank's slice.
  const Mesh& mesh() const { return mesh_; }
  const Kernels& kernels() const { return kernels_; }
  at::Device device() const { return embedding_.value.device(); }
  const std::optional<Tower>& tower() const { return tower_; }

  // int32 [rows] to [rows, width].
  Tensor Embed(const Tensor& tokens) const;
  void EmbedBackward(const Tensor& tokens, const Tensor& d_embeddings) const;

  // Embeddings to normed hidden states, both [rows, width].
  Tensor Forward(const Tensor& embeddings, const Pass& pass, Tape* tape = nullptr) const;
  // Adds to the weights' gradients, block by block, and returns the embeddings' in float32. Uses up tape and d_hidden.
  Tensor Backward(const Tensor& d_hidden, const Pass& pass, const ForestAttention& attention, Tape& tape,
                  BlockWatcher& watcher) const;

  // Hidden states to float32 [rows, this rank's vocabulary], which is -inf past the whole one's end; or to [rows, 1]
  // with a scalar head.
  Tensor Logits(const Tensor& hidden, DropoutKey dropout = {}) const;
  // A shorter way to log-probs than through Logits, if there is one.
  std::optional<TargetLogProbs> LogProbs(const Tensor& hidden, const LogProbRequest& request) const;
  // Returns the gradient of the hidden states. d_logits has the compute type.
  Tensor LogitsBackward(const Tensor& hidden, const Tensor& d_logits, DropoutKey dropout) const;

 private:
  // As indices into this rank's slice, and whether each is in it.
  std::pair<Tensor, Tensor> OwnTokens(const Tensor& tokens) const;

  ModelShape shape_;
  int64_t whole_vocab_;
  Mesh mesh_;
  const Kernels& kernels_;
  Parameter embedding_;
  Norm final_norm_;
  std::vector<Block> blocks_;
  Linear head_;
  std::optional<Tower> tower_;
};

}  // namespace reins
