#include "environments/math/jaccard.h"

#include <algorithm>
#include <set>

#include "environments/math/characters.h"

namespace reins {
namespace {

std::u32string Clean(std::string_view text) {
  std::u32string clean(DropLeadingSpaces(ToLowerCase(ToCharacters(text))));
  while (!clean.empty() && IsSpace(clean.back())) clean.pop_back();
  return clean;
}

std::set<std::u32string_view> Words(std::u32string_view clean) {
  std::set<std::u32string_view> words;
  while (!clean.empty()) {
    const size_t size = std::ranges::find_if(clean, IsSpace) - clean.begin();
    words.insert(clean.substr(0, size));
    clean = DropLeadingSpaces(clean.substr(size));
  }
  return words;
}

double Share(size_t part, size_t whole) { return static_cast<double>(part) / static_cast<double>(whole); }

}  // namespace

double JaccardScore(std::string_view reply, std::string_view truth) {
  const std::u32string given = Clean(reply);
  const std::u32string wanted = Clean(truth);
  if (given == wanted) return 1;
  const auto given_words = Words(given);
  const auto wanted_words = Words(wanted);
  const size_t shared = std::ranges::count_if(wanted_words, [&](auto word) { return given_words.contains(word); });
  return Share(shared, given_words.size() + wanted_words.size() - shared) *
         Share(std::min(given.size(), wanted.size()), std::max(given.size(), wanted.size()));
}

}  // namespace reins
