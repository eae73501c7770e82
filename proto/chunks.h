#pragma once

// Values of any size, as streams of messages of bounded size. Each Send has an Append that rebuilds the value exactly,
// given the chunks in order.

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "spec/batch.h"
#include "spec/generation.h"
#include "spec/parallel.h"
#include "spec/training.h"

namespace reins {
namespace proto {
class BatchChunk;
class GeneratedChunk;
class ParallelLayout;
class RequestChunk;
class ScoreChunk;
}  // namespace proto

// A chunk is sent once it holds this many tokens or floats, or as many bytes of images. Sequences are never split,
// so it may hold more.
inline constexpr size_t kChunkValues = 1 << 18;

template <typename Chunk>
using ChunkSink = std::function<void(const Chunk&)>;

// Some of a batch, read in place. It arrives as a batch of its own, with only the prompts that it uses.
struct BatchPart {
  const Batch& whole;
  std::span<const int64_t> offsets;  // whole.TokenOffsets()
  std::span<const int32_t> samples;  // In rising order.
  std::vector<std::string> token_columns;

  // The values of one of its samples, in a per-token column of the whole.
  template <typename Column>
  auto ValuesOf(int32_t sample, Column& column) const {
    return std::span(column).subspan(offsets[sample], offsets[sample + 1] - offsets[sample]);
  }
};

void Send(const BatchPart& part, const ChunkSink<proto::BatchChunk>& sink);
void Append(const proto::BatchChunk& chunk, Batch& batch);

void Send(const Accumulated& scores, const ChunkSink<proto::ScoreChunk>& sink);
void Append(const proto::ScoreChunk& chunk, Accumulated& scores);

// What one call gives a generator to do.
struct Submission {
  std::vector<GroupRequest> requests;
  std::vector<NextTurn> turns;
};

void Send(const Submission& submission, const ChunkSink<proto::RequestChunk>& sink);
void Append(const proto::RequestChunk& chunk, Submission& submission);

void Send(const GeneratedGroup& group, const ChunkSink<proto::GeneratedChunk>& sink);
void Append(const proto::GeneratedChunk& chunk, GeneratedGroup& group);

proto::ParallelLayout ToMessage(const ParallelLayout& layout);
ParallelLayout FromMessage(const proto::ParallelLayout& message);

// Reads a gRPC stream to its end, be that early or not.
template <typename Value, typename Chunk, typename Stream>
Value Receive(Stream& stream) {
  Value value;
  for (Chunk chunk; stream.Read(&chunk);) Append(chunk, value);
  return value;
}

// A write fails only if the call has, and the call's status then says why.
template <typename Stream>
auto WriteTo(Stream& stream) {
  return [&stream](const auto& chunk) { stream.Write(chunk); };
}

}  // namespace reins
