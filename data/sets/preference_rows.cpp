#include "data/sets/preference_rows.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace reins {
namespace {

bool OpensAConversation(const Json& messages) {
  return messages.front()["role"] == "user" || messages.front()["role"] == "system";
}

// Moves out the messages that both sides begin with, leaving each its last.
Json TakeSharedMessages(Json& chosen, Json& rejected) {
  size_t count = 0;
  // Unlike ordered objects, plain ones are equal whatever the order of their keys.
  while (count + 1 < std::min(chosen.size(), rejected.size()) &&
         nlohmann::json(chosen[count]) == nlohmann::json(rejected[count])) {
    ++count;
  }
  const auto length = static_cast<ptrdiff_t>(count);
  Json shared(chosen.begin(), chosen.begin() + length);
  chosen.erase(chosen.begin(), chosen.begin() + length);
  rejected.erase(rejected.begin(), rejected.begin() + length);
  return shared;
}

}  // namespace

NewRow ReadBinaryPair(const RowReader& reader) {
  const DatasetConfig& entry = reader.entry();
  Json chosen = reader.MessagesOrText(reader.Field(entry.chosen_key, "chosen_key"), entry.chosen_key, "assistant");
  Json rejected =
      reader.MessagesOrText(reader.Field(entry.rejected_key, "rejected_key"), entry.rejected_key, "assistant");
  NewRow row;
  if (OpensAConversation(chosen) || OpensAConversation(rejected)) {
    Json shared = TakeSharedMessages(chosen, rejected);
    if (std::ranges::none_of(shared, [](const Json& message) { return message["role"] == "user"; })) {
      reader.Fail(entry.chosen_key, absl::StrCat("and \"", entry.rejected_key, "\" must both be replies, or both be ",
                                                 "conversations that begin with the same question and answer it"));
    }
    row = reader.Question(std::move(shared), entry.chosen_key);
  } else {
    const Json& prompt = reader.Field(entry.prompt_key, "prompt_key");
    row = reader.Question(reader.MessagesOrText(prompt, entry.prompt_key, "user"), entry.prompt_key);
  }
  row.endings = {reader.Ending(chosen, entry.chosen_key), reader.Ending(rejected, entry.rejected_key)};
  return row;
}

NewRow ReadRankedPair(const RowReader& reader) {
  NewRow row = reader.Question(reader.MessagesOrText(reader.Field("context"), "context", "user"), "context");
  const Json& completions = reader.Field("completions");
  if (!completions.is_array() || completions.size() != 2) reader.Fail("completions", "must be a list of exactly two");
  for (const Json& completion : completions) {
    const std::string place = absl::StrCat("completions[", row.endings.size(), "]");
    if (!completion.contains("rank") || !completion["rank"].is_number() || !completion.contains("completion")) {
      reader.Fail(place, R"(must have a "rank", which is a number, and a "completion")");
    }
    const std::string field = place + ".completion";
    row.endings.push_back(reader.Ending(reader.MessagesOrText(completion["completion"], field, "assistant"), field));
  }
  const Json& first = completions[0]["rank"];
  const Json& second = completions[1]["rank"];
  if (first == second) reader.Fail("completions", "are tied; give the better one the lower rank, or remove the row");
  if (second < first) std::swap(row.endings[0], row.endings[1]);
  return row;
}

}  // namespace reins
