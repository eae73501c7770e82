#include "proto/chunks.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <numeric>

#include "proto/worker.pb.h"

namespace reins {
namespace {

// Sends a value through its chunks' bytes, and checks that none of them is large.
template <typename Chunk, typename Value, typename Received = Value>
Received Carry(const Value& value, int* chunks = nullptr) {
  Received received;
  Send(value, [&](const Chunk& sent) {
    EXPECT_LT(sent.ByteSizeLong(), 3 * kChunkValues * sizeof(float));
    Chunk chunk;
    EXPECT_TRUE(chunk.ParseFromString(sent.SerializeAsString()));
    Append(chunk, received);
    if (chunks != nullptr) ++*chunks;
  });
  return received;
}

template <typename T>
std::vector<T> Counting(size_t size) {
  std::vector<T> values(size);
  std::iota(values.begin(), values.end(), T{1});
  return values;
}

Image ImageOf(size_t bytes, int32_t tiles) {
  const std::vector<char> file = Counting<char>(bytes);
  return {std::make_shared<const std::string>(file.begin(), file.end()), tiles};
}

bool Same(const Images& a, const Images& b) {
  return std::ranges::equal(a, b,
                            [](const Image& x, const Image& y) { return x.tiles == y.tiles && *x.file == *y.file; });
}

TEST(Chunks, CarryImagesOfAnySizeWithTheirOwnPrompts) {
  const Images images{ImageOf(5 * kChunkValues * sizeof(float), 17), ImageOf(3, 1)};
  Batch batch{.samples = {{0, {1}}, {1, {2}}, {2, {3}}, {2, {4}}, {3, {5}}}};
  for (const Images& own : {Images{ImageOf(9, 2)}, Images{}, images, Images{}}) batch.AddPrompt({7}, own);
  const std::vector<int32_t> samples{1, 3, 4};
  const Batch received = Carry<proto::BatchChunk, BatchPart, Batch>({batch, batch.TokenOffsets(), samples, {}});
  EXPECT_TRUE(received.ImagesOf(0).empty() && Same(received.ImagesOf(1), images) && received.ImagesOf(2).empty());

  const Submission submission = Carry<proto::RequestChunk>(Submission{{{}, {.images = images}, {}}});
  ASSERT_EQ(submission.requests.size(), 3);
  EXPECT_TRUE(Same(submission.requests[1].images, images) && submission.requests[2].images.empty());
}

TEST(Chunks, CarryAnyPartOfABatch) {
  EXPECT_TRUE(rc::check([] {
    const auto sizes = rc::gen::element<size_t>(0, 1, 2, 17, kChunkValues - 1, kChunkValues, kChunkValues + 1);
    Batch batch{.prompts = {Counting<TokenId>(*sizes), {7}, {8}},
                .samples = {{0, {}}, {1, Counting<TokenId>(*sizes)}, {1, {4}}, {2, Counting<TokenId>(*sizes)}},
                .per_sample = {{"reward", {0.5F, -1, 2, 3}}}};
    const std::vector<int64_t> offsets = batch.TokenOffsets();
    batch.per_token = {{"a", Counting<float>(offsets.back())}, {"b", Counting<float>(offsets.back())}};
    const int32_t begin = *rc::gen::element(0, 1, 2);
    std::vector<int32_t> samples(*rc::gen::element(0, 1, 4 - begin));
    std::iota(samples.begin(), samples.end(), begin);

    const Batch received = Carry<proto::BatchChunk, BatchPart, Batch>({batch, offsets, samples, {"a"}});

    Batch expected = batch.Slice(begin, begin + samples.size());
    expected.per_token.erase("b");
    const auto same = [](const Sample& a, const Sample& b) { return a.prompt == b.prompt && a.tokens == b.tokens; };
    RC_ASSERT(received.prompts == expected.prompts && std::ranges::equal(received.samples, expected.samples, same));
    RC_ASSERT(received.per_sample == expected.per_sample && received.per_token == expected.per_token);
  }));
}

TEST(Chunks, CarryEveryFieldOfARequestAndOfATurn) {
  const GroupRequest request{
      1, Counting<TokenId>(1000), 3, 4, {0.5F, 0.25F, 5}, ~uint64_t{6}, {7, 8, 9}, true, {}, {"\xFF"}, true, 10, {11}};
  const NextTurn turn{1, 2, {3, 4}, 5, {"</a>", "\xFF"}};
  int chunks = 0;
  const Submission received = Carry<proto::RequestChunk>(Submission{std::vector(1000, request), {turn}}, &chunks);

  EXPECT_GT(chunks, 1);
  ASSERT_EQ(received.requests.size(), 1000);
  const auto fields = [](const GroupRequest& r) {
    return std::tie(r.id, r.prompt, r.responses, r.max_new_tokens, r.sampling.temperature, r.sampling.top_p,
                    r.sampling.top_k, r.key, r.synthetic_lengths, r.urgent, r.stop_strings, r.converses,
                    r.first_response, r.history);
  };
  EXPECT_TRUE(fields(received.requests.back()) == fields(request));
  const auto of_turn = [](const NextTurn& t) {
    return std::tie(t.id, t.response, t.observation, t.max_new_tokens, t.stop_strings);
  };
  EXPECT_TRUE(of_turn(received.turns.at(0)) == of_turn(turn));
}

TEST(Chunks, CarryEveryFieldOfAGroup) {
  const Response response{Counting<TokenId>(8192), Counting<float>(8192), StopReason::kStopString, 3};
  int chunks = 0;
  const GeneratedGroup received =
      Carry<proto::GeneratedChunk>(GeneratedGroup{9, std::vector(64, response), 5}, &chunks);

  EXPECT_GT(chunks, 1);
  EXPECT_EQ(received.id, 9);
  EXPECT_EQ(received.first_response, 5);
  ASSERT_EQ(received.responses.size(), 64);
  const auto fields = [](const Response& r) {
    return std::tie(r.tokens, r.log_probs, r.stop_reason, r.weight_version);
  };
  EXPECT_TRUE(fields(received.responses.back()) == fields(response));
}

}  // namespace
}  // namespace reins
