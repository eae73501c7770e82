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

ParameterRange ParameterLayout::Append(const std::vector<Part>& parts, int64_t columns) {
  const auto shape_of = [&](int64_t rows) { return columns > 0 ? std::vector{rows, columns} : std::vector{rows}; };
  const int64_t offset = elements;
  int64_t rows = 0;
  for (const Part& part : parts) {
    const ParameterRange range{elements, shape_of(part.rows)};
    by_name[part.name] = range;
    elements += range.Elements();
    rows += part.rows;
  }
  elements = RoundUp(elements, kAlignment);
  if (columns > 0) matrix_elements = elements;
  return {offset, shape_of(rows)};
}

ParameterTable::ParameterTable(const ModelShape& shape) : blocks(shape.layers) {
  const auto project = [&](const std::string& prefix, const Parts& modules, int64_t inputs) {
    return Projection{Append(Named(prefix, modules, ".weight"), inputs), Named(prefix, modules, "")};
  };
  const Parts qkv{{"self_attn.q_proj", shape.QueryWidth()},
                  {"self_attn.k_proj", shape.KvWidth()},
                  {"self_attn.v_proj", shape.KvWidth()}};

  embedding = Append({{"model.embed_tokens.weight", shape.vocab}}, shape.width);
  for (size_t layer = 0; layer < blocks.size(); ++layer) {
    const std::string prefix = BlockPrefix(layer);
    BlockParameters& block = blocks[layer];
    block.qkv = project(prefix, qkv, shape.width);
    block.output = project(prefix, {{"self_attn.o_proj", shape.width}}, shape.QueryWidth());
    block.gate_up =
        project(prefix, {{"mlp.gate_proj", shape.mlp_width}, {"mlp.up_proj", shape.mlp_width}}, shape.width);
    block.down = project(prefix, {{"mlp.down_proj", shape.width}}, shape.mlp_width);
  }
  if (shape.scalar_head) {
    head = {Append({{kScalarHead, 1}}, shape.width), {}};
  } else if (shape.tied_embeddings) {
    head = {embedding, {{"lm_head", shape.vocab}}};
  } else {
    head = project("", {{"lm_head", shape.vocab}}, shape.width);
  }

  for (size_t layer = 0; layer < blocks.size(); ++layer) {
    const std::string prefix = BlockPrefix(layer);
    BlockParameters& block = blocks[layer];
    block.attention_norm = Append({{prefix + "input_layernorm.weight", shape.width}});
    block.mlp_norm = Append({{prefix + "post_attention_layernorm.weight", shape.width}});
    if (shape.qkv_bias) block.qkv_bias = Append(Named(prefix, qkv, ".bias"));
    if (shape.qk_norm) {
      block.q_norm = Append({{prefix + "self_attn.q_norm.weight", shape.head_dim}});
      block.k_norm = Append({{prefix + "self_attn.k_norm.weight", shape.head_dim}});
    }
  }
  final_norm = Append({{"model.norm.weight", shape.width}});
}

}  // namespace reins
