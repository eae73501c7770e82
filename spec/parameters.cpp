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

std::string BlockPrefix(size_t layer) { return "model.layers." + std::to_string(layer) + "."; }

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

ParameterTable::ParameterTable(const ModelShape& shape, const Slicing& slicing)
    : ParameterLayout(slicing), share(TensorShare(shape, slicing.tensor)), blocks(shape.layers) {
  using Split = Projection::Split;
  const auto project = [&](const std::string& prefix, const Parts& modules, Extent inputs, Split split) {
    return Projection{Append(Named(prefix, modules, ".weight"), inputs), Named(prefix, modules, ""), inputs, split};
  };
  const auto norm = [&](const std::string& name) {
    return Append({{name, shape.width}}, 0, /*partial_gradients=*/false);
  };
  const Extent queries(share.QueryWidth(), shape.QueryWidth());
  const Extent keys(share.KvWidth(), shape.KvWidth());
  const Extent mlp(share.mlp_width, shape.mlp_width);
  const Extent vocab(share.vocab, shape.vocab);
  const Parts qkv{{"self_attn.q_proj", queries}, {"self_attn.k_proj", keys}, {"self_attn.v_proj", keys}};

  embedding = Append({{"model.embed_tokens.weight", vocab}}, shape.width);
  EndBucket(/*matrices=*/true);
  for (size_t layer = 0; layer < blocks.size(); ++layer) {
    const std::string prefix = BlockPrefix(layer);
    BlockParameters& block = blocks[layer];
    block.qkv = project(prefix, qkv, shape.width, Split::kOutputs);
    block.output = project(prefix, {{"self_attn.o_proj", shape.width}}, queries, Split::kInputs);
    block.gate_up = project(prefix, {{"mlp.gate_proj", mlp}, {"mlp.up_proj", mlp}}, shape.width, Split::kOutputs);
    block.down = project(prefix, {{"mlp.down_proj", shape.width}}, mlp, Split::kInputs);
    EndBucket(/*matrices=*/true, static_cast<int64_t>(layer));
  }
  if (shape.scalar_head) {
    head = {Append({{kScalarHead, 1}}, shape.width, /*partial_gradients=*/false), {}, shape.width, Split::kNone};
  } else if (shape.tied_embeddings) {
    head = {embedding, {{"lm_head", vocab}}, shape.width};
  } else {
    head = project("", {{"lm_head", vocab}}, shape.width, Split::kOutputs);
  }
  EndBucket(/*matrices=*/true);

  for (size_t layer = 0; layer < blocks.size(); ++layer) {
    const std::string prefix = BlockPrefix(layer);
    BlockParameters& block = blocks[layer];
    block.attention_norm = norm(prefix + "input_layernorm.weight");
    block.mlp_norm = norm(prefix + "post_attention_layernorm.weight");
    if (shape.qkv_bias) block.qkv_bias = Append(Named(prefix, qkv, ".bias"));
    if (shape.qk_norm) {
      block.q_norm = Append({{prefix + "self_attn.q_norm.weight", shape.head_dim}});
      block.k_norm = Append({{prefix + "self_attn.k_norm.weight", shape.head_dim}});
    }
  }
  final_norm = norm("model.norm.weight");
  EndBucket(/*matrices=*/false);
}

}  // namespace reins
