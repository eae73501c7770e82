// Reins's half of bench/tokenizer.py: tokenizer_bench FOLDER REPEATS < a JSON list of texts.
// Prints the least CPU seconds that loading and encoding took, and the ids.

#include "data/text/tokenizer.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"

namespace {

template <typename Work>
double LeastSeconds(int repeats, const Work& work) {
  double least = INFINITY;
  for (int i = 0; i < repeats; ++i) {
    const std::clock_t start = std::clock();
    [[maybe_unused]] const auto result = work();  // Freed after the clock is read.
    least = std::min(least, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  }
  return least;
}

}  // namespace

int main(int argc, char** argv) {
  REINS_CHECK(argc == 3);
  std::ios::sync_with_stdio(false);
  const int repeats = std::stoi(argv[2]);
  const auto texts = reins::Json::parse(std::cin).get<std::vector<std::string>>();
  const auto load = [&] { return reins::Tokenizer::Load(argv[1]); };
  const reins::Tokenizer tokenizer = load();
  const auto encode = [&] {
    std::vector<reins::Tokens> ids;
    ids.reserve(texts.size());
    for (const std::string& text : texts) ids.push_back(tokenizer.Encode(text));
    return ids;
  };
  std::cout << reins::Json{
      {"load", LeastSeconds(repeats, load)}, {"encode", LeastSeconds(repeats, encode)}, {"ids", encode()}};
}
