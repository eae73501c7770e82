#include "proto/chunks.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "proto/worker.pb.h"

namespace reins {
namespace {

static_assert(proto::GeneratedChunk::STOP_TOKEN == static_cast<int>(StopReason::kStopToken) &&
              proto::GeneratedChunk::STOP_STRING == static_cast<int>(StopReason::kStopString) &&
              proto::GeneratedChunk::LENGTH == static_cast<int>(StopReason::kLength));
static_assert(proto::POLICY == static_cast<int>(Role::kPolicy) &&
              proto::REFERENCE == static_cast<int>(Role::kReference) &&
              proto::VALUE == static_cast<int>(Role::kValue) && proto::REWARD == static_cast<int>(Role::kReward));

template <typename Chunk>
class ChunkBuilder {
 public:
  explicit ChunkBuilder(const ChunkSink<Chunk>& sink) : sink_(sink) {}

  // The chunk that is to take an item of this many values. A full one is sent first.
  Chunk& RoomFor(size_t values) {
    if (values_ >= kChunkValues) Flush();
    values_ += values + 1;  // Empty items take room too.
    return chunk_;
  }

  void Flush() {
    sink_(chunk_);
    chunk_.Clear();
    values_ = 0;
  }

 private:
  const ChunkSink<Chunk>& sink_;
  Chunk chunk_;
  size_t values_ = 0;
};

template <typename Values, typename T>
void Extend(google::protobuf::RepeatedField<T>* field, const Values& values) {
  // Add() would copy value by value.
  const int size = static_cast<int>(values.size());
  field->Reserve(field->size() + size);
  std::copy_n(values.data(), size, field->AddNAlreadyReserved(size));
}

template <typename T>
void Extend(std::vector<T>& values, const google::protobuf::RepeatedField<T>& field) {
  values.insert(values.end(), field.data(), field.data() + field.size());
}

template <typename Chunk>
void SendImages(const Images& images, int32_t owner, ChunkBuilder<Chunk>& builder) {
  for (const Image& image : images) {
    const std::string_view file = *image.file;
    for (size_t sent = 0; sent == 0 || sent < file.size(); sent += kChunkValues * sizeof(float)) {
      const std::string_view data = file.substr(sent, kChunkValues * sizeof(float));
      proto::ImagePiece& piece = *builder.RoomFor(data.size() / sizeof(float)).add_images();
      piece.set_owner(owner);
      piece.set_tiles(image.tiles);
      piece.set_file_bytes(std::ssize(file));
      piece.set_first(sent == 0);
      piece.set_data(data.data(), data.size());
    }
  }
}

void Append(const proto::ImagePiece& piece, Images& images) {
  if (piece.first()) images.push_back({std::make_shared<std::string>(), piece.tiles()});
  // No one else has the file until it is whole.
  const auto file = std::const_pointer_cast<std::string>(images.at(images.size() - 1).file);
  file->reserve(piece.file_bytes());
  file->append(piece.data());
}

}  // namespace

void Send(const BatchPart& part, const ChunkSink<proto::BatchChunk>& sink) {
  const Batch& whole = part.whole;
  ChunkBuilder builder(sink);
  int32_t prompts = 0;
  std::optional<int32_t> last_prompt;
  for (const int32_t index : part.samples) {
    const Sample& sample = whole.samples[index];
    if (std::exchange(last_prompt, sample.prompt) != sample.prompt) {
      const Tokens& prompt = whole.prompts.at(sample.prompt);
      Extend(builder.RoomFor(prompt.size()).add_prompts()->mutable_tokens(), prompt);
      SendImages(whole.ImagesOf(sample.prompt), prompts++, builder);
    }
    proto::BatchChunk::Sample& message = *builder.RoomFor(sample.tokens.size()).add_samples();
    message.set_prompt(prompts - 1);
    Extend(message.mutable_tokens(), sample.tokens);
  }
  for (const auto& [name, column] : whole.per_sample) {
    const auto values = [&](size_t more) { return &(*builder.RoomFor(more).mutable_per_sample())[name]; };
    values(0);  // A column arrives even if it is empty.
    for (const int32_t index : part.samples) values(1)->add_values(column.at(index));
  }
  for (const std::string& name : part.token_columns) {
    const std::vector<float>& column = whole.per_token.at(name);
    REINS_CHECK(std::ssize(column) == part.offsets.back());
    const auto values = [&](size_t more) { return &(*builder.RoomFor(more).mutable_per_token())[name]; };
    values(0);
    for (const int32_t index : part.samples) {
      const std::span<const float> own = part.ValuesOf(index, column);
      Extend(values(own.size())->mutable_values(), own);
    }
  }
  builder.Flush();
}

void Append(const proto::BatchChunk& chunk, Batch& batch) {
  for (const auto& prompt : chunk.prompts()) Extend(batch.prompts.emplace_back(), prompt.tokens());
  for (const auto& message : chunk.samples()) {
    Sample& sample = batch.samples.emplace_back();
    sample.prompt = message.prompt();
    Extend(sample.tokens, message.tokens());
  }
  for (const proto::ImagePiece& piece : chunk.images()) {
    if (piece.owner() >= std::ssize(batch.images)) batch.images.resize(batch.prompts.size());
    Append(piece, batch.images.at(piece.owner()));
  }
  for (const auto& [name, piece] : chunk.per_sample()) Extend(batch.per_sample[name], piece.values());
  for (const auto& [name, piece] : chunk.per_token()) Extend(batch.per_token[name], piece.values());
}

void Send(const Accumulated& scores, const ChunkSink<proto::ScoreChunk>& sink) {
  ChunkBuilder builder(sink);
  builder.RoomFor(scores.metrics.size()).mutable_metrics()->insert(scores.metrics.begin(), scores.metrics.end());
  for (std::span<const float> rest = scores.scores; !rest.empty();) {
    const std::span<const float> piece = rest.first(std::min(rest.size(), kChunkValues));
    Extend(builder.RoomFor(piece.size()).mutable_scores(), piece);
    rest = rest.subspan(piece.size());
  }
  builder.Flush();
}

void Append(const proto::ScoreChunk& chunk, Accumulated& scores) {
  Extend(scores.scores, chunk.scores());
  scores.metrics.insert(chunk.metrics().begin(), chunk.metrics().end());
}

void Send(const Submission& submission, const ChunkSink<proto::RequestChunk>& sink) {
  ChunkBuilder builder(sink);
  int32_t sent = 0;
  for (const GroupRequest& request : submission.requests) {
    const size_t values = request.prompt.size() + request.history.size() + request.synthetic_lengths.size();
    auto& message = *builder.RoomFor(values).add_requests();
    message.set_id(request.id);
    Extend(message.mutable_prompt(), request.prompt);
    message.set_responses(request.responses);
    message.set_max_new_tokens(request.max_new_tokens);
    message.set_temperature(request.sampling.temperature);
    message.set_top_p(request.sampling.top_p);
    message.set_top_k(request.sampling.top_k);
    message.set_key(request.key);
    Extend(message.mutable_synthetic_lengths(), request.synthetic_lengths);
    message.set_urgent(request.urgent);
    message.mutable_stop_strings()->Add(request.stop_strings.begin(), request.stop_strings.end());
    message.set_converses(request.converses);
    message.set_first_response(request.first_response);
    Extend(message.mutable_history(), request.history);
    SendImages(request.images, sent++, builder);
  }
  for (const NextTurn& turn : submission.turns) {
    auto& message = *builder.RoomFor(turn.observation.size()).add_turns();
    message.set_id(turn.id);
    message.set_response(turn.response);
    Extend(message.mutable_observation(), turn.observation);
    message.set_max_new_tokens(turn.max_new_tokens);
    message.mutable_stop_strings()->Add(turn.stop_strings.begin(), turn.stop_strings.end());
  }
  builder.Flush();
}

void Append(const proto::RequestChunk& chunk, Submission& submission) {
  for (const auto& message : chunk.requests()) {
    GroupRequest& request = submission.requests.emplace_back();
    request.id = message.id();
    Extend(request.prompt, message.prompt());
    request.responses = message.responses();
    request.max_new_tokens = message.max_new_tokens();
    request.sampling = {.temperature = message.temperature(), .top_p = message.top_p(), .top_k = message.top_k()};
    request.key = message.key();
    Extend(request.synthetic_lengths, message.synthetic_lengths());
    request.urgent = message.urgent();
    request.stop_strings.assign(message.stop_strings().begin(), message.stop_strings().end());
    request.converses = message.converses();
    request.first_response = message.first_response();
    Extend(request.history, message.history());
  }
  for (const proto::ImagePiece& piece : chunk.images()) Append(piece, submission.requests.at(piece.owner()).images);
  for (const auto& message : chunk.turns()) {
    submission.turns.push_back({.id = message.id(),
                                .response = message.response(),
                                .observation = {message.observation().begin(), message.observation().end()},
                                .max_new_tokens = message.max_new_tokens(),
                                .stop_strings = {message.stop_strings().begin(), message.stop_strings().end()}});
  }
}

void Send(const GeneratedGroup& group, const ChunkSink<proto::GeneratedChunk>& sink) {
  ChunkBuilder builder(sink);
  for (const Response& response : group.responses) {
    auto& message = *builder.RoomFor(response.tokens.size() + response.log_probs.size()).add_responses();
    Extend(message.mutable_tokens(), response.tokens);
    Extend(message.mutable_log_probs(), response.log_probs);
    message.set_stop_reason(static_cast<proto::GeneratedChunk::StopReason>(response.stop_reason));
    message.set_weight_version(response.weight_version);
  }
  proto::GeneratedChunk& last = builder.RoomFor(0);
  last.set_id(group.id);
  last.set_first_response(group.first_response);
  last.set_ends_group(true);
  builder.Flush();
}

void Append(const proto::GeneratedChunk& chunk, GeneratedGroup& group) {
  if (chunk.ends_group()) {
    group.id = chunk.id();
    group.first_response = chunk.first_response();
  }
  for (const auto& message : chunk.responses()) {
    Response& response = group.responses.emplace_back();
    Extend(response.tokens, message.tokens());
    Extend(response.log_probs, message.log_probs());
    response.stop_reason = static_cast<StopReason>(message.stop_reason());
    response.weight_version = message.weight_version();
  }
}

proto::ParallelLayout ToMessage(const ParallelLayout& layout) {
  proto::ParallelLayout message;
  message.set_tensor(layout.tensor);
  message.set_context(layout.context);
  message.set_data(layout.data);
  return message;
}

ParallelLayout FromMessage(const proto::ParallelLayout& message) {
  return {.tensor = message.tensor(), .context = message.context(), .data = message.data()};
}

}  // namespace reins
