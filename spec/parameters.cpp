#include "spec/parameters.h"

#include <functional>
#include <initializer_list>
#include <numeric>

#include "base/arithmetic.h"

namespace reins {
namespace {

struct Part {
  const char* name;
  int64_t rows;
};

// Appends the parts, one under the other, as one parameter. With no columns it is a vector.
ParameterRange Append(ParameterTable& table, const std::string& prefix, std::initializer_list<Part> parts,
                      int64_t columns = 0) {
  const auto shape_of = [&](int64_t rows) { return columns > 0 ? std::vector{rows, columns} : std::vector{rows}; };
  const int64_t offset = table.elements;
  int64_t rows = 0;
  for (const Part& part : parts) {
    const ParameterRange range{table.elements, shape_of(part.rows)};
    table.by_name[prefix + part.name] = range;
    table.elements += range.Elements();
    rows += part.rows;
  }
  table.elements = RoundUp(table.elements, ParameterTable::kAlignment);
  return {offset, shape_of(rows)};
}

std::string BlockPrefix(size_t layer) { return "model.layers." + std::to_string(layer) + "."; }

}  // namespace

int64_t ParameterRange::Elements() const {
  return shape.empty() ? 0 : std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

ParameterTable::ParameterTable(const ModelShape& shape) : blocks(shape.layers) {
  const int64_t q = shape.QueryWidth();
  const int64_t kv = shape.KvWidth();

  embedding = Append(*this, "model.", {{"embed_tokens.weight", shape.vocab}}, shape.width);
  for (size_t layer = 0; layer < blocks.size(); ++layer) {
    const std::string attention = BlockPrefix(layer) + "self_attn.";
    const std::string mlp = BlockPrefix(layer) + "mlp.";
    BlockParameters& block = blocks[layer];
    block.qkv =
        Append(*this, attention, {{"q_proj.weight", q}, {"k_proj.weight", kv}, {"v_proj.weight", kv}}, shape.width);
    block.output = Append(*this, attention, {{"o_proj.weight", shape.width}}, q);
    block.gate_up =
        Append(*this, mlp, {{"gate_proj.weight", shape.mlp_width}, {"up_proj.weight", shape.mlp_width}}, shape.width);
    block.down = Append(*this, mlp, {{"down_proj.weight", shape.width}}, shape.mlp_width);
  }
  head = shape.tied_embeddings ? embedding : Append(*this, "", {{"lm_head.weight", shape.vocab}}, shape.width);
  matrix_elements = elements;

  for (size_t layer = 0; layer < blocks.size(); ++layer) {
    const std::string attention = BlockPrefix(layer) + "self_attn.";
    BlockParameters& block = blocks[layer];
    block.attention_norm = Append(*this, BlockPrefix(layer), {{"input_layernorm.weight", shape.width}});
    block.mlp_norm = Append(*this, BlockPrefix(layer), {{"post_attention_layernorm.weight", shape.width}});
    if (shape.qkv_bias) {
      block.qkv_bias = Append(*this, attention, {{"q_proj.bias", q}, {"k_proj.bias", kv}, {"v_proj.bias", kv}});
    }
    if (shape.qk_norm) {
      block.q_norm = Append(*this, attention, {{"q_norm.weight", shape.head_dim}});
      block.k_norm = Append(*this, attention, {{"k_norm.weight", shape.head_dim}});
    }
  }
  final_norm = Append(*this, "model.", {{"norm.weight", shape.width}});
}

}  // namespace reins
