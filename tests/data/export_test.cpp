// A job's networks, from opening them to exporting them. tests/parity/test_export.py loads exports with Transformers.

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "data/models/model_export.h"
#include "data/models/model_files.h"
#include "data/models/weight_converter.h"
#include "spec/adapters.h"
#include "tests/data/byte_model.h"
#include "tests/support/refusal.h"

namespace reins {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::Refusal;
using Floats = std::vector<float>;

template <typename T>
std::string_view BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

template <typename T>
std::vector<T> ValuesOf(std::string_view bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

StoredTensor Matrix(const Floats& values, int64_t rows) {
  return {{"matrix", "F32", {rows, std::ssize(values) / rows}}, BytesOf(values)};
}

Floats Merge(const Floats& weight, const Floats& a, const Floats& b, int64_t rank, float scale) {
  const int64_t rows = std::ssize(b) / rank;
  const StoredTensor stored_a = Matrix(a, rank);
  const StoredTensor stored_b = Matrix(b, rows);
  WeightConverter converter(WeightType::kFloat32);
  return ValuesOf<float>(converter.Convert(Matrix(weight, rows), LowRankUpdate{&stored_a, &stored_b, scale}));
}

TEST(WeightConverter, AddsTheScaledProduct) {
  EXPECT_THAT(Merge({0, 0, 0, 0}, {1, 2}, {3, 4}, 1, 2), ElementsAre(6, 12, 8, 16));
  EXPECT_THROW(Merge({0, 0, 0, 0}, {1, 2, 3}, {3, 4}, 1, 2), InputError);
}

// Small whole numbers, so that the order of the sums cannot matter. The largest size takes several threads.
TEST(WeightConverter, MergesAsThreePlainLoopsDo) {
  EXPECT_TRUE(rc::check([] {
    const auto [rows, columns] = *rc::gen::weightedElement<std::pair<int, int>>(
        {{9, {1, 1}}, {9, {15, 63}}, {9, {16, 64}}, {9, {17, 65}}, {9, {33, 130}}, {1, {401, 403}}});
    const int rank = *rc::gen::element(1, 3, 8);
    uint32_t state = *rc::gen::arbitrary<uint32_t>();
    const auto draw = [&](int count) {
      Floats values(count);
      for (float& value : values) value = static_cast<float>((state = (state * 1664525) + 1013904223) >> 28) - 8;
      return values;
    };
    const Floats weight = draw(rows * columns);
    const Floats a = draw(rank * columns);
    const Floats b = draw(rows * rank);
    Floats expected = weight;
    for (int i = 0; i < rows * columns; ++i) {
      for (int r = 0; r < rank; ++r)
        expected[i] += 0.5F * b[(i / columns * rank) + r] * a[(r * columns) + (i % columns)];
    }
    RC_ASSERT(Merge(weight, a, b, rank, 0.5) == expected);
  }));
}

TEST(WeightConverter, RoundsToNearestEven) {
  const Floats values{1 + 0x1p-8F, 1 + 0x3p-8F, 1 + 0x1p-11F, -0.0F, 0x1.FFFFFEp127F, NAN};
  WeightConverter to_bfloat16(WeightType::kBfloat16);
  WeightConverter to_float16(WeightType::kFloat16);
  EXPECT_THAT(ValuesOf<uint16_t>(to_bfloat16.Convert(Matrix(values, 2))),
              ElementsAre(0x3F80, 0x3F82, 0x3F80, 0x8000, 0x7F80, 0x7FC0));
  const StoredTensor halves{{"halves", "F16", {6}}, to_float16.Convert(Matrix(values, 2))};
  EXPECT_THAT(ValuesOf<uint16_t>(halves.bytes), ElementsAre(0x3C04, 0x3C0C, 0x3C00, 0x8000, 0x7C00, 0x7E00));
  EXPECT_EQ(ValuesOf<uint16_t>(to_bfloat16.Convert(halves)).at(1), 0x3F82);
}

class Networks : public ::testing::Test {
 protected:
  void Edit(const std::string& file, const Json& patch) const {
    Json content = ReadJson(PathOf(file));
    content.merge_patch(patch);
    WriteJson(PathOf(file), content);
  }

  // Gives the job a copy of the policy, in a folder that is named as its section is.
  template <typename Config>
  void AddCopy(std::optional<Config>& config, const std::string& key) {
    fs::copy(PathOf("model"), PathOf(key));
    Config& added = config.emplace();
    added.key = key;
    added.model_name = added.tokenizer.name = PathOf(key);
  }

  fs::path PathOf(const std::string& name) const { return folder_.path() / name; }
  Model Open() const { return OpenModel(job_, ModelFiles::kWithoutWeights); }
  std::string Refused() const {
    return Refusal([&] { Open(); });
  }

  testing::ByteModelFolder folder_;
  JobConfig job_ = folder_.Job();
};

TEST_F(Networks, OnlyValueAndRewardModelsHaveAScalarHead) {
  AddCopy(job_.value, "value");
  AddCopy(job_.teacher, "teacher");
  const JobShapes shapes = Open().Shapes();
  EXPECT_FALSE(shapes.policy.scalar_head);
  EXPECT_TRUE(shapes.value && shapes.value->scalar_head);
  EXPECT_TRUE(shapes.teacher && !shapes.teacher->scalar_head);
  job_.algorithm = Algorithm::kRm;
  EXPECT_TRUE(Open().shape.scalar_head);
}

TEST_F(Networks, AClassifierIsNoLanguageModel) {
  Edit("model/config.json", {{"architectures", {"LlamaForSequenceClassification"}}, {"num_labels", 1}});
  EXPECT_THAT(Refused(), AllOf(HasSubstr("policy.model_name"), HasSubstr("LlamaForSequenceClassification")));
  job_.algorithm = Algorithm::kRm;
  EXPECT_EQ(Refused(), "");
}

TEST_F(Networks, ATeacherMustHaveThePolicysVocabulary) {
  AddCopy(job_.teacher, "teacher");
  Edit("teacher/config.json", {{"vocab_size", 272}});
  EXPECT_THAT(Refused(), AllOf(HasSubstr("teacher.model_name"), HasSubstr("272"), HasSubstr("264")));
  Edit("teacher/tokenizer.json", {{"model", {{"vocab", {{"a", 98}, {"b", 97}}}}}});
  EXPECT_THAT(Refused(), AllOf(HasSubstr("teacher.model_name"), HasSubstr(R"(id 97 is "b")")));
}

TEST_F(Networks, AValueModelMustReadEveryIdOfThePolicy) {
  AddCopy(job_.value, "value");
  Edit("value/config.json", {{"vocab_size", 272}});
  EXPECT_EQ(Refused(), "");
  Edit("value/config.json", {{"vocab_size", 260}});
  EXPECT_THAT(Refused(), AllOf(HasSubstr("value.model_name"), HasSubstr("260")));
  Edit("value/tokenizer.json", {{"model", {{"vocab", {{"a", 98}, {"b", 97}}}}}});
  EXPECT_THAT(Refused(), AllOf(HasSubstr("value.model_name"), HasSubstr("id 97")));
  Edit("value/config.json", {{"max_position_embeddings", 100}});
  EXPECT_THAT(Refused(), HasSubstr("value.hf_config_overrides.max_position_embeddings"));
}

class Export : public Networks {
 protected:
  // Every element is `value`.
  void WriteWeights(const std::string& folder, const ParameterLayout& layout, float value) const {
    std::vector<TensorHeader> headers;
    headers.reserve(layout.by_name.size());
    for (const auto& [name, range] : layout.by_name) headers.push_back({name, "F32", range.shape});
    fs::create_directories(PathOf(folder));
    Floats values;
    WriteModelSafetensors(PathOf(folder), headers, [&](size_t index) {
      values.assign(layout.by_name.at(headers[index].name).Elements(), value);
      return BytesOf(values);
    });
  }

  // The base's weights are 1 and the trained ones 3. The model is then known only by its description.
  void Train(const std::optional<LoraSettings>& lora = std::nullopt) {
    job_.policy.training.lora = lora;
    Model model = Open();
    const ParameterTable table(model.shape);
    WriteWeights("model", table, 1);
    FetchWeights(model);
    WriteWeights("state/weights", lora ? TrainedLayout(model.shape, {.lora = lora}) : ParameterLayout(table), 3);
    SaveModelDescription(model, PathOf("description"));
  }

  void Run(const std::string& name = "out", const ExportOptions& options = {}) const {
    ExportModel(job_, ReadModelDescription(PathOf("description")), PathOf("state"), PathOf(name), options);
  }

  // The first element of each tensor.
  std::map<std::string, float> Exported(const std::string& file = "out/model.safetensors") const {
    const SafetensorsReader reader({PathOf(file)});
    std::map<std::string, float> firsts;
    for (const auto& [name, tensor] : reader.tensors()) firsts[name] = ValuesOf<float>(tensor.bytes).at(0);
    return firsts;
  }

  static constexpr const char* kQuery = "model.layers.0.self_attn.q_proj.weight";
};

TEST_F(Export, HoldsWhatTheJobReallyUsedEvenOnceItsModelIsGone) {
  folder_.Write("model/generation_config.json", R"({"eos_token_id": 7})");
  job_ = folder_.Job({"policy.tokenizer.chat_template=null", "policy.hf_config_overrides.rope_theta=5"});
  Train();
  folder_.Write(std::string("state/") + kPrecisionFile, "bfloat16\n");
  fs::remove_all(PathOf("model"));
  Run("model");

  EXPECT_EQ(ReadJson(PathOf("model/config.json")).at("dtype"), "bfloat16");
  EXPECT_EQ(ReadJson(PathOf("model/config.json")).at("torch_dtype"), "bfloat16");
  EXPECT_EQ(SafetensorsReader::OpenModel(PathOf("model")).tensors().at(kQuery).header.dtype, "BF16");
  EXPECT_FALSE(ReadJson(PathOf("model/tokenizer_config.json")).contains("chat_template"));
  EXPECT_EQ(ReadText(PathOf("model/chat_template.jinja")),
            "{% for message in messages %}{{ message['content'] }}{% endfor %}");
  job_ = folder_.Job();
  EXPECT_EQ(Open().shape.rope_theta, 5);
  EXPECT_THAT(Open().stop_token_ids, ElementsAre(7, testing::kEnd));
}

TEST_F(Export, MergesAnAdapterAndKeepsTheEmbeddingsTied) {
  Edit("model/config.json", {{"tie_word_embeddings", true}});
  Train(LoraSettings{.rank = 2, .alpha = 4, .target_modules = {"q_proj"}});
  Run();
  EXPECT_EQ(Exported().at(kQuery), 1 + (2 * 2 * 3 * 3));
  EXPECT_EQ(Exported().at("model.layers.0.self_attn.k_proj.weight"), 1);
  EXPECT_FALSE(Exported().contains("lm_head.weight"));
  EXPECT_EQ(ReadJson(PathOf("out/config.json")).at("tie_word_embeddings"), true);
}

TEST_F(Export, UntiesAnAdaptedHead) {
  Edit("model/config.json", {{"tie_word_embeddings", true}});
  Train(LoraSettings{.rank = 1, .alpha = 2, .target_modules = {"lm_head"}});
  Run();
  EXPECT_EQ(Exported().at("lm_head.weight"), 19);
  EXPECT_EQ(Exported().at("model.embed_tokens.weight"), 1);
  EXPECT_EQ(ReadJson(PathOf("out/config.json")).at("tie_word_embeddings"), false);
}

TEST_F(Export, AnAdapterRecordsItsRankAlphaAndModules) {
  Edit("model/config.json", {{"num_hidden_layers", 2}});
  Train(LoraSettings{.rank = 1, .alpha = 2, .target_modules = {"linear_fc1"}});
  Run("all", {.adapter = true});
  Train(LoraSettings{.rank = 1, .alpha = 2, .target_modules = {"*.1.*.up_proj"}});
  Run("some", {.adapter = true});

  const Json config = ReadJson(PathOf("all/adapter_config.json"));
  EXPECT_EQ(config.at("r"), 1);
  EXPECT_EQ(config.at("lora_alpha"), 2);
  EXPECT_EQ(config.at("target_modules"), Json::array({"gate_proj", "up_proj"}));
  EXPECT_EQ(ReadJson(PathOf("some/adapter_config.json")).at("target_modules"),
            Json::array({"model.layers.1.mlp.up_proj"}));
  EXPECT_EQ(Exported("some/adapter_model.safetensors").at("base_model.model.model.layers.1.mlp.up_proj.lora_B.weight"),
            3);
}

TEST_F(Export, MergesOnlyIntoTheBaseThatWasTrainedOn) {
  Train(LoraSettings{});
  const ParameterTable table(Open().shape);
  fs::rename(PathOf("model"), PathOf("moved"));
  EXPECT_THAT(Refusal([&] { Run(); }), AllOf(HasSubstr("no longer in"), HasSubstr("--base")));
  WriteWeights("model", table, 2);
  EXPECT_THAT(Refusal([&] { Run("new/out"); }), HasSubstr("not those that the adapter was trained on"));
  EXPECT_TRUE(fs::is_empty(PathOf("new")));

  Run("out", {.base = PathOf("moved")});
  EXPECT_EQ(Exported().at("model.norm.weight"), 1);
}

TEST_F(Export, ARewardModelHasOneLabelItsTrainedHeadAndPaddingThatIsNotEos) {
  Edit("model/tokenizer_config.json", {{"pad_token", "<|end|>"}});
  job_.algorithm = Algorithm::kRm;
  Train(LoraSettings{});
  Run();
  const Json config = ReadJson(PathOf("out/config.json"));
  EXPECT_EQ(config.at("architectures"), Json::array({"LlamaForSequenceClassification"}));
  EXPECT_EQ(config.at("id2label").size(), 1);
  EXPECT_EQ(config.at("pad_token_id"), testing::kBegin);
  EXPECT_EQ(ReadJson(PathOf("out/tokenizer_config.json")).at("pad_token"), "<|begin|>");
  EXPECT_EQ(Exported().at(kScalarHead), 3);
  EXPECT_FALSE(Exported().contains("lm_head.weight"));
}

TEST_F(Export, TakesAnEmptyFolderAndOverwritesNothing) {
  Train();
  fs::create_directory(PathOf("out"));
  Run("out/");
  EXPECT_EQ(Exported().at(kQuery), 3);
  for (const char* taken : {"out", "out/config.json"}) {
    EXPECT_THAT(Refusal([&] { Run(taken, {.type = WeightType::kFloat16}); }), HasSubstr("not an empty folder"));
  }
  EXPECT_EQ(Exported().at(kQuery), 3);
}

TEST_F(Export, RefusesWhatTheJobDidNotTrain) {
  Train();
  EXPECT_THAT(Refusal([&] { Run("out", {.adapter = true}); }), HasSubstr("without LoRA"));
  EXPECT_THAT(Refusal([&] { Run("out", {.role = Role::kValue}); }), HasSubstr("no value model"));
}

}  // namespace
}  // namespace reins
