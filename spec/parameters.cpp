#include "spec/parameters.h"

#include <functional>
#include <numeric>

#include "base/arithmetic.h"

namespace reins {
namespace {

using Parts = std::vector<ParameterLayout::Part>;

Parts Named(const std::string& prefix, Parts parts, const std::string& suffix) {
  for (ParameterLayout::Part& part : parts) part.name.insert(0, prefix).append(suffix);
  return parts;
}

using Split = Projection::Split;

Projection Project(ParameterLayout& layout, const std::string& prefix, const Parts& modules, Extent inputs,
                   Split split) {
  return {layout.Append(Named(prefix, modules, ".weight"), inputs, /*partial_gradients=*/split != Split::kNone),
          Named(prefix, modules, ""), inputs, split};
}

std::string LayerPrefix(const std::string& model, size_t layer) {
  return model + "layers." + std::to_string(layer) + ".";
}

// No bucket is a block's: ranks encode different numbers of images, so they cannot sum the gradients in step.
TowerParameters AppendTower(ParameterLayout& layout, const VisionShape& whole, const VisionShape& share,
                            int64_t text_width) {
  const std::string model = "model.vision_model.";
  const bool split = share.heads < whole.heads;
  const Split by_outputs = split ? Split::kOutputs : Split::kNone;
  const Split by_inputs = split ? Split::kInputs : Split::kNone;
  const Extent attended(whole.width / whole.heads * share.heads, whole.width);
  const Extent mlp(share.mlp_width, whole.mlp_width);
  const Parts qkv{{"self_attn.q_proj", attended}, {"self_attn.k_proj", attended}, {"self_attn.v_proj", attended}};

  TowerParameters tower{.blocks = std::vector<TowerBlockParameters>(whole.layers)};
  tower.connector = Project(layout, "model.connector.", {{"modality_projection.proj", text_width}},
                            whole.width * whole.merge * whole.merge, Split::kNone);
  layout.EndBucket(/*matrices=*/true);
  tower.begin = layout.elements;

  tower.patches = Project(layout, model, {{"embeddings.patch_embedding", whole.width}}, 3 * whole.patch * whole.patch,
                          Split::kNone);
  layout.by_name.at(tower.patches.modules.front().name + ".weight").whole = {whole.width, 3, whole.patch, whole.patch};
  tower.positions = layout.Append({{model + "embeddings.position_embedding.weight", whole.PatchesPerTile()}},
                                  whole.width, /*partial_gradients=*/false);
  for (size_t layer = 0; layer < tower.blocks.size(); ++layer) {
    const std::string prefix = LayerPrefix(model + "encoder.", layer);
    TowerBlockParameters& block = tower.blocks[layer];
    block.qkv = Project(layout, prefix, qkv, whole.width, by_outputs);
    block.output = Project(layout, prefix, {{"self_attn.out_proj", whole.width}}, attended, by_inputs);
    block.up = Project(layout, prefix, {{"mlp.fc1", mlp}}, whole.width, by_outputs);
    block.down = Project(layout, prefix, {{"mlp.fc2", whole.width}}, mlp, by_inputs);
    layout.EndBucket(/*matrices=*/true);
  }

  const auto vector = [&](const Parts& parts) { return layout.Append(parts, 0, /*partial_gradients=*/false); };
  const auto add_bias = [&](Projection& projection) {
    projection.bias = vector(Named("", projection.modules, ".bias"));
  };
  const auto norm = [&](const std::string& name) {
    return LayerNormParameters{vector({{name + ".weight", whole.width}}), vector({{name + ".bias", whole.width}})};
  };
  add_bias(tower.patches);
  for (size_t layer = 0; layer < tower.blocks.size(); ++layer) {
    const std::string prefix = LayerPrefix(model + "encoder.", layer);
    TowerBlockParameters& block = tower.blocks[layer];
    for (Projection* projection : {&block.qkv, &block.output, &block.up, &block.down}) add_bias(*projection);
    block.attention_norm = norm(prefix + "layer_norm1");
    block.mlp_norm = norm(prefix + "layer_norm2");
  }
  tower.final_norm = norm(model + "post_layernorm");
  layout.EndBucket(/*matrices=*/false);
  return tower;
}

}  // namespace

int64_t ParameterRange::Elements() const {
  return shape.empty() ? 0 : std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

ParameterRange ParameterLayout::Append(const std::vector<Part>& parts, Extent columns, bool partial_gradients) {
  const auto shape_of = [](int64_t rows, int64_t width) {
    return width > 0 ? std::vector{rows, width} : std::vector{rows};
  };
  const int64_t offset = elements;
  int64_t rows = 0;
  for (const Part& part : parts) {
    const bool by_columns = columns.own != columns.whole;
    const Extent split = by_columns ? columns : part.rows;
    NamedTensor tensor{{elements, shape_of(part.rows.own, columns.own)}, shape_of(part.rows.whole, columns.whole)};
    tensor.copies = slicing.tensor / CeilDiv(split.whole, split.own);
    tensor.partial_gradients = partial_gradients;
    (by_columns ? tensor.first_column : tensor.first_row) = slicing.member / tensor.copies * split.own;
    elements += tensor.Elements();
    rows += part.rows.own;
    by_name[part.name] = std::move(tensor);
  }
  elements = RoundUp(elements, kAlignment);
  return {offset, shape_of(rows, columns.own)};
}

void ParameterLayout::EndBucket(bool matrices, std::optional<int64_t> block) {
  const int64_t begin = buckets.empty() ? 0 : buckets.back().end;
  elements = begin + RoundUp(elements - begin, kAlignment * slicing.shards);
  if (elements > begin) buckets.push_back({begin, elements, matrices, block});
}

void ParameterLayout::Truncate(int64_t end) {
  std::erase_if(by_name, [&](const auto& entry) { return entry.second.offset >= end; });
  std::erase_if(buckets, [&](const Bucket& bucket) { return bucket.begin >= end; });
  elements = end;
}

ParameterTable::ParameterTable(const ModelShape& shape, const Slicing& slicing)
    : ParameterLayout(slicing), share(TensorShare(shape, slicing.tensor)), blocks(shape.layers) {
  const std::string model = shape.vision ? "model.text_model." : "model.";
  const auto norm = [&](const std::string& name) {
    return Append({{name, shape.width}}, 0, /*partial_gradients=*/false);
  };
  const Extent queries(share.QueryWidth(), shape.QueryWidth());
  const Extent keys(share.KvWidth(), shape.KvWidth());
  const Extent mlp(share.mlp_width, shape.mlp_width);
  const Extent vocab(share.vocab, shape.vocab);
  const Parts qkv{{"self_attn.q_proj", queries}, {"self_attn.k_proj", keys}, {"self_attn.v_proj", keys}};

  embedding_name = model + "embed_tokens.weight";
  embedding = Append({{embedding_name, vocab}}, shape.width);
  EndBucket(/*matrices=*/true);
  for (size_t layer = 0; layer < blocks.size(); ++layer) {
    const std::string prefix = LayerPrefix(model, layer);
    BlockParameters& block = blocks[layer];
    block.qkv = Project(*this, prefix, qkv, shape.width, Split::kOutputs);
    block.output = Project(*this, prefix, {{"self_attn.o_proj", shape.width}}, queries, Split::kInputs);
    block.gate_up =
        Project(*this, prefix, {{"mlp.gate_proj", mlp}, {"mlp.up_proj", mlp}}, shape.width, Split::kOutputs);
    block.down = Project(*this, prefix, {{"mlp.down_proj", shape.width}}, mlp, Split::kInputs);
    EndBucket(/*matrices=*/true, static_cast<int64_t>(layer));
  }
  if (shape.scalar_head) {
    head = {Append({{kScalarHead, 1}}, shape.width, /*partial_gradients=*/false), {}, shape.width, Split::kNone};
  } else if (shape.tied_embeddings) {
    head = {embedding, {{"lm_head", vocab}}, shape.width};
  } else {
    head = Project(*this, "", {{"lm_head", vocab}}, shape.width, Split::kOutputs);
  }
  EndBucket(/*matrices=*/true);

  for (size_t layer = 0; layer < blocks.size(); ++layer) {
    const std::string prefix = LayerPrefix(model, layer);
    BlockParameters& block = blocks[layer];
    block.attention_norm = norm(prefix + "input_layernorm.weight");
    block.mlp_norm = norm(prefix + "post_attention_layernorm.weight");
    if (shape.qkv_bias) block.qkv_bias = Append(Named(prefix, qkv, ".bias"));
    if (shape.qk_norm) {
      block.q_norm = Append({{prefix + "self_attn.q_norm.weight", shape.head_dim}});
      block.k_norm = Append({{prefix + "self_attn.k_norm.weight", shape.head_dim}});
    }
  }
  final_norm = norm(model + "norm.weight");
  EndBucket(/*matrices=*/false);
  if (shape.vision && share.vision) tower = AppendTower(*this, *shape.vision, *share.vision, shape.width);
}

}  // namespace reins
