#include "spec/model_shape.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "spec/model_families.h"

namespace reins {
namespace {

// Far above any real model, and low enough that a count of parameters fits 64 bits.
constexpr int64_t kMostLayers = 1024;
constexpr int64_t kMostHeads = 1024;
constexpr int64_t kWidestHead = 1024;
constexpr int64_t kLargestSize = int64_t{1} << 24;

// Typed access to a JSON object, in which null counts as absent.
class Fields {
 public:
  Fields(const Json& object, std::string source) : object_(object), source_(std::move(source)) {
    if (!object.is_object()) throw InputError(source_ + " must be a JSON object");
  }

  const Json* Find(const std::string& name) const {
    const auto found = object_.find(name);
    return found == object_.end() || found->is_null() ? nullptr : &*found;
  }

  bool IsNull(const std::string& name) const { return object_.contains(name) && Find(name) == nullptr; }

  Fields Child(const std::string& name) const {
    if (Find(name) == nullptr) Reject(name, "it must be an object");
    return {*Find(name), absl::StrCat(source_, ": ", name)};
  }

  int64_t Size(const std::string& name, int64_t absent, int64_t most = kLargestSize) const {
    const Json* value = Find(name);
    if (value == nullptr && absent >= 1 && absent <= most) return absent;
    if (value == nullptr || !value->is_number_integer() || *value < 1 || *value > most) {
      Reject(name, absl::StrCat("use a whole number from 1 to ", most));
    }
    return value->get<int64_t>();
  }

  double Positive(const std::string& name, std::optional<double> absent = std::nullopt) const {
    const Json* value = Find(name);
    if (value == nullptr && absent) return *absent;
    if (value == nullptr || !value->is_number() || *value <= 0) Reject(name, "use a number above 0");
    return value->get<double>();
  }

  // transformers takes 0 for absent in these.
  double PositiveOrZero(const std::string& name, double absent) const {
    const Json* value = Find(name);
    return value == nullptr || *value == 0 ? absent : Positive(name);
  }

  bool Flag(const std::string& name) const {
    const Json* value = Find(name);
    if (value != nullptr && !value->is_boolean()) Reject(name, "use true or false");
    return value != nullptr && value->get<bool>();
  }

  void RequireIfPresent(const std::string& name, const Json& only, const char* feature) const {
    const Json* value = Find(name);
    if (value != nullptr && *value != only) {
      Reject(name, absl::StrCat(feature, " is not implemented, so only ", only.dump(), " works"));
    }
  }

  [[noreturn]] void Reject(const std::string& name, const std::string& advice) const {
    const Json* value = Find(name);
    throw InputError(
        absl::StrCat(source_, ": ", name, " is ", value == nullptr ? "missing" : value->dump(), "; ", advice));
  }

 private:
  const Json& object_;
  std::string source_;
};

const Family& FindFamily(const Fields& fields) {
  const Json* type = fields.Find("model_type");
  const auto* family = std::ranges::find_if(
      kFamilies, [&](const Family& candidate) { return type != nullptr && *type == candidate.model_type; });
  if (family != kFamilies.end()) return *family;
  std::string names;
  for (const Family& known : kFamilies) names.append(names.empty() ? "" : ", ").append(known.model_type);
  fields.Reject("model_type", "only " + names + " and smolvlm are implemented, so name a model of those");
}

bool HasScalarHead(const Fields& fields, const Family& family) {
  const Json* architectures = fields.Find("architectures");
  const auto is = [&](const char* task) {
    return *architectures == Json::array({absl::StrCat(family.class_prefix, task)});
  };
  if (architectures == nullptr || architectures->empty() || is("ForCausalLM")) return false;
  if (!is("ForSequenceClassification") && !is("ForTokenClassification")) {
    fields.Reject("architectures", absl::StrCat("only ", family.class_prefix,
                                                "ForCausalLM, ForSequenceClassification and ForTokenClassification "
                                                "are implemented"));
  }
  // transformers writes id2label, takes num_labels over it, and assumes two labels without either.
  const bool counted = fields.Find("num_labels") != nullptr;
  const Json* labels = fields.Find("id2label");
  if (counted ? fields.Size("num_labels", 0) != 1 : labels == nullptr || labels->size() != 1) {
    fields.Reject(counted ? "num_labels" : "id2label", "a reward or value model has exactly one label");
  }
  return true;
}

void RefuseSlidingWindow(const Fields& fields, int64_t layers) {
  if (const Json* types = fields.Find("layer_types")) {
    if (!std::all_of(types->begin(), types->end(), [](const Json& type) { return type == "full_attention"; })) {
      fields.Reject("layer_types", "only full_attention is implemented");
    }
    return;
  }
  const Json* full_layers = fields.Find("max_window_layers");
  const bool some_layer_slides = (full_layers == nullptr ? Json(28) : *full_layers) < layers;
  if (fields.Flag("use_sliding_window") && !fields.IsNull("sliding_window") && some_layer_slides) {
    fields.Reject("use_sliding_window", "sliding-window attention is not implemented");
  }
}

void RefuseQuantization(const Fields& fields) {
  constexpr const char* kAdvice = "Reins cannot train quantized weights, so name the model that these were made from";
  // The second is MLX's.
  for (const char* name : {"quantization_config", "quantization"}) {
    const Json* settings = fields.Find(name);
    if (settings == nullptr) continue;
    if (settings->contains("quant_method")) fields.Child(name).Reject("quant_method", kAdvice);
    fields.Reject(name, kAdvice);
  }
}

void RefuseOtherSettings(const Fields& fields, const Family& family, int64_t layers) {
  RefuseQuantization(fields);
  const Json* activation = fields.Find("hidden_act");
  if (activation == nullptr || *activation != "swish") {  // Another name for SiLU.
    fields.RequireIfPresent("hidden_act", "silu", "another activation");
  }
  fields.RequireIfPresent("attention_dropout", 0, "dropout");
  // A field that a family's code in transformers never reads changes nothing, whatever it says.
  if (family.model_type != "qwen2") fields.RequireIfPresent("attention_bias", false, "a bias in this attention");
  if (family.model_type == "llama") {
    fields.RequireIfPresent("mlp_bias", false, "a bias in the MLP");
  } else {
    RefuseSlidingWindow(fields, layers);
  }
  fields.RequireIfPresent("partial_rotary_factor", 1, "partial rotary embedding");
  fields.RequireIfPresent("rope_interleaved", false, "interleaved rotary embedding");
}

Llama3RopeScaling ReadLlama3(const Fields& rope, int64_t original_max_positions) {
  const Llama3RopeScaling llama3{
      .factor = rope.Positive("factor"),
      .low_freq_factor = rope.Positive("low_freq_factor"),
      .high_freq_factor = rope.Positive("high_freq_factor"),
      .original_max_positions = original_max_positions,
  };
  if (llama3.high_freq_factor < llama3.low_freq_factor) {
    rope.Reject("high_freq_factor", "it cannot be below low_freq_factor");
  }
  return llama3;
}

YarnRopeScaling ReadYarn(const Fields& rope, int64_t original_max_positions, int64_t max_positions) {
  YarnRopeScaling yarn{.original_max_positions = original_max_positions};
  yarn.factor = rope.IsNull("factor") ? static_cast<double>(max_positions) / static_cast<double>(original_max_positions)
                                      : rope.Positive("factor");
  if (yarn.factor < 1) rope.Reject("factor", "YaRN lengthens the context, so it needs a factor of 1 or more");
  yarn.beta_fast = rope.PositiveOrZero("beta_fast", yarn.beta_fast);
  yarn.beta_slow = rope.PositiveOrZero("beta_slow", yarn.beta_slow);
  if (yarn.beta_fast < yarn.beta_slow) rope.Reject("beta_fast", "it cannot be below beta_slow");
  yarn.truncate = rope.Find("truncate") == nullptr ? !rope.IsNull("truncate") : rope.Flag("truncate");

  const auto magnitude = [&](double mscale) { return (0.1 * mscale * std::log(yarn.factor)) + 1; };
  const double mscale = rope.PositiveOrZero("mscale", 0);
  const double mscale_all_dim = rope.PositiveOrZero("mscale_all_dim", 0);
  yarn.attention_factor =
      rope.Positive("attention_factor",
                    mscale > 0 && mscale_all_dim > 0 ? magnitude(mscale) / magnitude(mscale_all_dim) : magnitude(1));
  return yarn;
}

void ReadRope(const Fields& fields, ModelShape& shape) {
  shape.rope_theta = fields.Positive("rope_theta", 10000);
  // The older name wins, as in transformers.
  const Json* scaling = fields.Find("rope_scaling");
  const std::string name = scaling != nullptr && !scaling->empty() ? "rope_scaling" : "rope_parameters";
  if (fields.Find(name) == nullptr) return;

  const Fields rope = fields.Child(name);
  shape.rope_theta = rope.Positive("rope_theta", shape.rope_theta);
  rope.RequireIfPresent("partial_rotary_factor", 1, "partial rotary embedding");
  if (rope.Find("full_attention") != nullptr) fields.Reject(name, "rope settings by layer type are not implemented");
  const std::string type_name = rope.Find("rope_type") != nullptr ? "rope_type" : "type";
  const Json* type = rope.Find(type_name);
  if (type == nullptr || *type == "default") return;

  constexpr const char* kOriginal = "original_max_position_embeddings";
  const int64_t original = fields.Size(kOriginal, rope.Size(kOriginal, shape.max_positions));
  if (*type == "llama3") {
    shape.rope_scaling = ReadLlama3(rope, original);
  } else if (*type == "yarn") {
    shape.yarn = ReadYarn(rope, original, shape.max_positions);
    // Models and recipes that switch YaRN on commonly leave max_position_embeddings at the length before it.
    const double extended = std::min<double>(shape.yarn->factor * static_cast<double>(original), kLargestSize);
    shape.max_positions = std::max<int64_t>(shape.max_positions, std::llround(extended));
  } else {
    rope.Reject(type_name, "only the default, llama3 and yarn rope types are implemented");
  }
}

ModelShape ReadDecoder(const Fields& fields, const Family& family) {
  ModelShape shape;
  shape.vocab = fields.Size("vocab_size", family.vocab);
  shape.width = fields.Size("hidden_size", 4096);
  shape.mlp_width = fields.Size("intermediate_size", family.mlp_width);
  shape.layers = fields.Size("num_hidden_layers", 32, kMostLayers);
  shape.heads = fields.Size("num_attention_heads", 32, kMostHeads);
  const bool kv_heads_follow = family.kv_heads == 0 || fields.IsNull("num_key_value_heads");
  shape.kv_heads = fields.Size("num_key_value_heads", kv_heads_follow ? shape.heads : family.kv_heads, kMostHeads);
  shape.head_dim =
      fields.Size("head_dim", family.head_dim == 0 ? shape.width / shape.heads : family.head_dim, kWidestHead);
  shape.max_positions = fields.Size("max_position_embeddings", family.max_positions);
  shape.qkv_bias = family.model_type == "qwen2";
  shape.qk_norm = family.model_type == "qwen3";
  shape.tied_embeddings = fields.Flag("tie_word_embeddings");
  shape.norm_epsilon = fields.Positive("rms_norm_eps", 1e-6);

  if (shape.heads % shape.kv_heads != 0) {
    fields.Reject("num_key_value_heads", absl::StrCat("it must divide the ", shape.heads, " attention heads"));
  }
  if (shape.head_dim % 2 != 0) {
    fields.Reject("head_dim", absl::StrCat("rotary embedding needs an even head size, not ", shape.head_dim));
  }
  RefuseOtherSettings(fields, family, shape.layers);
  ReadRope(fields, shape);
  return shape;
}

VisionShape ReadTower(const Fields& model, int64_t vocab) {
  constexpr int64_t kLargestTile = 4096;
  const Fields fields = model.Child("vision_config");
  const VisionShape tower{.width = fields.Size("hidden_size", 1152),
                          .mlp_width = fields.Size("intermediate_size", 3072),
                          .layers = fields.Size("num_hidden_layers", 12, kMostLayers),
                          .heads = fields.Size("num_attention_heads", 16, kMostHeads),
                          .tile = fields.Size("image_size", 224, kLargestTile),
                          .patch = fields.Size("patch_size", 32, kLargestTile),
                          .merge = model.Size("scale_factor", 2, kLargestTile),
                          .norm_epsilon = fields.Positive("layer_norm_eps", 1e-6),
                          .image_token = static_cast<int32_t>(model.Size("image_token_id", 128257, vocab - 1))};
  fields.RequireIfPresent("hidden_act", "gelu_pytorch_tanh", "another activation");
  fields.RequireIfPresent("num_channels", 3, "another number of colours");
  fields.RequireIfPresent("attention_dropout", 0, "dropout");
  if (tower.width % tower.heads != 0) {
    fields.Reject("num_attention_heads", absl::StrCat("it must divide the hidden_size of ", tower.width));
  }
  if (tower.patch > tower.tile) fields.Reject("patch_size", "it cannot be above image_size");
  if (tower.PatchesAcross() % tower.merge != 0) {
    model.Reject("scale_factor", absl::StrCat("it must divide the ", tower.PatchesAcross(), " patches across a tile"));
  }
  return tower;
}

ModelShape ReadSmolVlm(const Fields& fields) {
  RefuseQuantization(fields);
  const Fields text = fields.Child("text_config");
  ModelShape shape = ReadDecoder(text, text.Find("model_type") != nullptr ? FindFamily(text) : kFamilies.front());
  shape.tied_embeddings = fields.Flag("tie_word_embeddings");  // The head is the whole model's.
  shape.vision = ReadTower(fields, shape.vocab);
  return shape;
}

}  // namespace

ModelShape ParseModelShape(const Json& config, const std::string& source) {
  const Fields fields(config, source);
  if (const Json* type = fields.Find("model_type"); type != nullptr && *type == "smolvlm") return ReadSmolVlm(fields);
  const Family& family = FindFamily(fields);
  ModelShape shape = ReadDecoder(fields, family);
  shape.scalar_head = HasScalarHead(fields, family);
  return shape;
}

}  // namespace reins
