#include "tests/data/byte_model.h"

#include <absl/strings/str_format.h>

namespace reins::testing {
namespace {

// Byte-level BPE spells each byte that is not printable as a character from U+0100 on.
std::string Vocabulary() {
  std::string entries;
  int next_stand_in = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte <= '~') || (byte >= 0xA1 && byte != 0xAD);
    absl::StrAppendFormat(&entries, R"(%s"\u%04x": %d)", byte == 0 ? "" : ",", printable ? byte : next_stand_in++,
                          byte);
  }
  return entries;
}

std::vector<std::string> Forced(std::vector<std::string> overrides) {
  for (std::string& change : overrides) change.insert(0, "++");
  return overrides;
}

}  // namespace

ByteModelFolder::ByteModelFolder() {
  Write("model/config.json", R"({"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 264,
    "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 1,
    "max_position_embeddings": 512, "eos_token_id": 256, "torch_dtype": "float16"})");
  Write("model/tokenizer.json", R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "decoder": {"type": "ByteLevel"},
    "added_tokens": [{"id": 256, "content": "<|end|>", "special": true},
                     {"id": 257, "content": "<|begin|>", "special": true}],
    "model": {"type": "BPE", "merges": [], "vocab": {)" +
                                    Vocabulary() + "}}}");
  Write("model/tokenizer_config.json",
        R"({"bos_token": "<|begin|>", "eos_token": "<|end|>", "add_bos_token": true, "chat_template": )"
        R"("{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %})"
        R"({% if add_generation_prompt %}assistant: {% endif %}"})");
}

JobConfig ByteModelFolder::Job(const std::vector<std::string>& overrides) const {
  return ParseJobConfig(absl::StrFormat(R"(
grpo: {num_prompts_per_step: 2, num_generations_per_prompt: 2}
policy: {model_name: '%s', max_total_sequence_length: 128}
data: {train: {dataset_name: ResponseDataset, data_path: '%s'}}
logger: {log_dir: '%s'}
)",
                                        PathOf("model"), PathOf("rows.jsonl"), PathOf("logs")),
                        Forced(overrides));
}

JobConfig ByteModelFolder::SupervisedJob(const std::string& algorithm,
                                         const std::vector<std::string>& overrides) const {
  const char* format = algorithm == "sft" ? "ResponseDataset" : "BinaryPreferenceDataset";
  return ParseJobConfig(absl::StrFormat(R"(
%s: {val_period: 0, val_at_start: false}
policy: {model_name: '%s', max_total_sequence_length: 128, train_global_batch_size: 2}
data: {shuffle: false, train: {dataset_name: %s, data_path: '%s'}}
)",
                                        algorithm, PathOf("model"), format, PathOf("rows.jsonl")),
                        Forced(overrides));
}

Tokens BytesOf(std::string_view text) {
  Tokens tokens;
  for (const char byte : text) tokens.push_back(static_cast<unsigned char>(byte));
  return tokens;
}

}  // namespace reins::testing
