#include "environments/math/extraction.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <array>
#include <vector>

#include "environments/math/formulas.h"
#include "environments/math/prose.h"
#include "environments/math/scan.h"

namespace reins::math {
namespace {

using Found = std::optional<Candidate>;

// Math-Verify's distances, in characters.
constexpr int kReachOfAnswer = 50;
constexpr int kLongReach = 100;  // Of "final answer", and of "answer" through an equation.

constexpr size_t kMostTried = 64;  // Of each rank, from the end.

bool StartsWithAnyCase(std::string_view text, std::string_view start) {
  return absl::StartsWithIgnoreCase({text.data(), text.size()}, {start.data(), start.size()});
}

// A quick pass that rules out most of a reply. It has no branches, which prose would make hard to predict.
std::vector<size_t> PossibleStarts(std::string_view reply) {
  enum Role : uint8_t { kStarts = 1, kStartsBeforeNonLetter = 2, kNonLetter = 4 };
  static constexpr auto kRoles = [] {
    std::array<uint8_t, 256> roles{};
    for (int c = 0; c < 256; ++c) roles[c] = IsLetter(static_cast<char>(c)) ? 0 : kNonLetter;
    for (const char c : {'$', '\\', '-'}) roles[c] |= kStarts;
    for (const char c : std::string_view("= \t\r\n\f\v")) roles[c] |= kStartsBeforeNonLetter;
    return roles;
  }();
  std::vector<size_t> starts = {0};
  std::array<size_t, 256> block;
  for (size_t at = 1; at + 1 < reply.size();) {
    size_t count = 0;
    for (const size_t end = std::min(at + block.size(), reply.size() - 1); at < end; ++at) {
      const unsigned next = kRoles[static_cast<unsigned char>(reply[at + 1])];
      const unsigned wanted = kStarts | ((next & kNonLetter) != 0 ? kStartsBeforeNonLetter : 0);
      block[count] = at;
      count += static_cast<size_t>((kRoles[static_cast<unsigned char>(reply[at])] & wanted) != 0);
    }
    starts.insert(starts.end(), block.data(), block.data() + count);
  }
  return starts;
}

class Extractor {
 public:
  explicit Extractor(std::string_view reply) : reply_(reply), formulas_(reply) {
    constexpr std::string_view kWord = "answer";
    constexpr std::string_view kFinal = "final ";
    const auto add_cue = [&](size_t rarest_letter) {
      const size_t at = rarest_letter - kWord.find('w');
      if (!StartsWithAnyCase(From(reply, at), kWord)) return;
      cues_.push_back({at, at + kWord.size(), StartsWithAnyCase(From(reply, at - kFinal.size()), kFinal)});
    };
    ForEachPosition(reply, 'w', add_cue);
    ForEachPosition(reply, 'W', add_cue);
    std::ranges::sort(cues_, {}, &Cue::begin);
  }

  Extraction Run() && {
    for (const auto add_rank : {&Extractor::AddSignedOff, &Extractor::AddFinalAndBoxed, &Extractor::AddAfterColon,
                                &Extractor::AddAfterWord, &Extractor::AddAll}) {
      (this->*add_rank)();
      if (TryRank()) break;
    }
    return std::move(extraction_);
  }

 private:
  // The word "answer".
  struct Cue {
    size_t begin;
    size_t end;
    bool is_final;
  };

  // The one that ends last goes first, and of those the longest.
  bool TryRank() {
    std::ranges::stable_sort(rank_, std::greater{},
                             [](const Candidate& c) { return std::pair(c.end, c.end - c.begin); });
    for (size_t i = 0; i < std::min(rank_.size(), kMostTried); ++i) {
      Answer answer = ReadAnswer(rank_[i]);
      if (extraction_.foremost.empty()) extraction_.foremost = answer.text;
      if (!answer.expression) continue;
      extraction_.readable = std::move(answer);
      return true;
    }
    rank_.clear();
    return false;
  }

  // Forgets the earliest of a search that began at index `first`: they would never be tried.
  void Keep(Candidate candidate, size_t first) {
    if (rank_.size() == first + (2 * kMostTried)) {
      const auto earliest = rank_.begin() + static_cast<ptrdiff_t>(first);
      rank_.erase(earliest, earliest + kMostTried);
    }
    rank_.push_back(std::move(candidate));
  }

  // As a search for a pattern does, these go on from the end of each match.
  template <typename Find>
  void AddAt(const std::vector<size_t>& starts, Find find) {
    const size_t first = rank_.size();
    size_t resume = 0;
    for (const size_t at : starts) {
      Found found = at >= resume ? find(at) : std::nullopt;
      if (!found) continue;
      resume = found->end;
      Keep(std::move(*found), first);
    }
  }

  template <typename Find>
  void AddAtCues(Find find) {
    const size_t first = rank_.size();
    size_t resume = 0;
    for (const Cue& cue : cues_) {
      Found found = cue.begin >= resume ? find(cue) : std::nullopt;
      if (!found) continue;
      found->begin = cue.begin;
      resume = found->end;
      Keep(std::move(*found), first);
    }
  }

  // The position that many characters on, or with `one_line` the end of the line if that is nearer.
  size_t Reach(size_t at, int characters, bool one_line) const {
    for (; characters > 0 && at < reply_.size() && !(one_line && reply_[at] == '\n'); --characters) {
      const size_t start = at++;
      while (at < start + 4 && !StartsCharacter(At(reply_, at))) ++at;
    }
    return at;
  }

  template <typename Find>
  static Found FirstBetween(size_t begin, size_t last, Find find) {
    for (size_t at = begin; at <= last; ++at) {
      if (Found found = find(at)) return found;
    }
    return std::nullopt;
  }

  // What follows " is" or " is:" at `at`, or kNowhere.
  size_t AfterIs(size_t at) const {
    if (!IsWhitespace(At(reply_, at))) return kNowhere;
    const size_t size = PrefixSize(From(reply_, at + 1), {"is:", "is"});
    return size == 0 ? kNowhere : at + 1 + size;
  }

  Found FormulasAfterIs(size_t at) const {
    const size_t after = AfterIs(at);
    if (after == kNowhere) return std::nullopt;
    return FirstBetween(after, SkipWhitespace(reply_, after),
                        [&](size_t start) { return formulas_.FormulasAt(start); });
  }

  Found ProseAfterIs(size_t at, ProseFinder& prose) const {
    const size_t after = AfterIs(at);
    return after == kNowhere ? std::nullopt : prose.EitherAt(after);
  }

  // "The final answer is 18. I hope it is correct", which few-shot prompts in Minerva's style teach.
  void AddSignedOff() {
    const auto signed_off = [&](Found found) -> Found {
      if (!found) return found;
      found->end = SkipWhitespace(reply_, found->end + static_cast<size_t>(At(reply_, found->end) == '.'));
      return From(reply_, found->end).starts_with("I hope") ? std::move(found) : std::nullopt;
    };
    ProseFinder prose(reply_);
    AddAtCues([&](const Cue& cue) { return cue.is_final ? signed_off(ProseAfterIs(cue.end, prose)) : std::nullopt; });
    AddAtCues([&](const Cue& cue) { return cue.is_final ? signed_off(FormulasAfterIs(cue.end)) : std::nullopt; });
  }

  void AddFinalAndBoxed() {
    const auto add_final = [&](bool one_line, auto find) {
      AddAtCues([&](const Cue& cue) {
        return cue.is_final ? FirstBetween(cue.end, Reach(cue.end, kLongReach, one_line), find) : std::nullopt;
      });
    };
    ProseFinder prose(reply_);
    add_final(true, [&](size_t at) { return ProseAfterIs(at, prose); });
    add_final(false, [&](size_t at) { return FormulasAfterIs(at); });
    if (Found boxes = formulas_.Boxes()) {
      AddAt(formulas_.OpeningsBeforeBoxes(), [&](size_t at) { return formulas_.FormulasAt(at, /*boxed=*/true); });
      rank_.push_back(std::move(*boxes));
    }
  }

  // The result of the line's last equation, or else the first number.
  Found ProseNear(size_t begin, ProseFinder& prose) const {
    for (size_t at = Reach(begin, kLongReach, true) + 1; at-- > begin;) {
      if (At(reply_, at) != '=') continue;
      const size_t before = std::max(SkipWhitespace(reply_, at + 1) - 1, at + 1);
      if (Found found = prose.EitherAt(before, /*is_result=*/true)) return found;
    }
    return FirstBetween(begin, Reach(begin, kReachOfAnswer, true),
                        [&](size_t at) { return prose.EitherAt(at, /*is_result=*/true); });
  }

  void AddAfter(std::string_view suffix) {
    const auto add = [&](auto find) {
      AddAtCues([&](const Cue& cue) {
        return From(reply_, cue.end).starts_with(suffix) ? find(cue.end + suffix.size()) : std::nullopt;
      });
    };
    ProseFinder prose(reply_);
    add([&](size_t begin) { return ProseNear(begin, prose); });
    add([&](size_t begin) {
      return FirstBetween(begin, Reach(begin, kReachOfAnswer, false),
                          [&](size_t at) { return formulas_.FormulasAt(at); });
    });
  }
  void AddAfterColon() { AddAfter(":"); }
  void AddAfterWord() { AddAfter(""); }

  void AddAll() {
    const std::vector<size_t> starts = PossibleStarts(reply_);
    ProseFinder prose(reply_);
    AddAt(starts, [&](size_t at) { return prose.ArithmeticAt(at); });
    AddAt(starts, [&](size_t at) { return prose.NumberAt(at); });
    AddAt(starts, [&](size_t at) { return formulas_.FormulasAt(at); });
  }

  std::string_view reply_;
  FormulaFinder formulas_;
  std::vector<Cue> cues_;
  std::vector<Candidate> rank_;  // Those that the reply presents equally clearly.
  Extraction extraction_;
};

}  // namespace

Extraction ExtractAnswer(std::string_view reply) { return Extractor(reply).Run(); }

}  // namespace reins::math
