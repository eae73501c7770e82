#include "environments/math/extraction.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "environments/math/candidates.h"
#include "environments/math/number.h"
#include "environments/math/trim.h"

namespace reins {
namespace {

using Kind = Candidate::Kind;

constexpr size_t kNowhere = std::string_view::npos;

// How clearly a reply presents a candidate as its answer, from least to most.
enum class Cue : uint8_t { kNone, kAnswer, kAnswerColon, kFinalAnswerOrBox, kFinalAnswerWithSignOff };

// Distances in characters, all Math-Verify's.
constexpr size_t kReachOfAnswer = 50;
constexpr size_t kLongReach = 100;  // Of "final answer", and of "answer" through an equation.
constexpr size_t kAdjacentBoxes = 10;
constexpr size_t kListedBoxes = 70;

class Extractor {
 public:
  explicit Extractor(std::string_view reply)
      : reply_(absl::AsciiStrToLower({reply.data(), reply.size()})), candidates_(FindCandidates(reply)) {
    for (const Candidate& c : candidates_) cues_.push_back(c.kind == Kind::kBox ? Cue::kFinalAnswerOrBox : Cue::kNone);
    constexpr std::string_view kWord = "answer";
    for (size_t at = reply_.find(kWord); at != kNowhere; at = reply_.find(kWord, at + 1)) {
      MarkAfter(at + kWord.size(), Between(0, at).ends_with("final "));
    }
  }

  std::vector<std::string> Choose() const {
    std::vector<size_t> order(candidates_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](size_t i) { return std::pair(cues_[i], candidates_[i].end); });
    for (const size_t index : order) {
      const Candidate& candidate = candidates_[index];
      if (candidate.kind != Kind::kPlain) return WithAlternatives(index);
      if (ReadNumber(candidate.text)) return {candidate.text};
    }
    return {};
  }

 private:
  std::string_view Between(size_t begin, size_t end) const {
    return std::string_view(reply_).substr(begin, end - begin);
  }
  std::string_view After(const Candidate& candidate) const { return Between(candidate.end, reply_.size()); }

  // Marks what the word "answer", which ends at `cue`, points to: a formula, a plain number, or one of each.
  void MarkAfter(size_t cue, bool is_final) {
    const Cue strength = reply_[cue] == ':' ? Cue::kAnswerColon : Cue::kAnswer;
    size_t math = kNowhere;
    size_t plain = kNowhere;
    const size_t first = std::ranges::lower_bound(candidates_, cue, {}, &Candidate::begin) - candidates_.begin();
    for (size_t i = first; i < candidates_.size() && candidates_[i].begin <= cue + kLongReach; ++i) {
      const Candidate& candidate = candidates_[i];
      const std::string_view gap = Between(cue, candidate.begin);
      if (is_final && DropBack(gap, candidate.kind == Kind::kPlain ? " :*" : " :\n").ends_with(" is")) {
        const bool signs_off = DropFront(After(candidate).substr(0, 16), ". $").starts_with("i hope");
        cues_[i] = signs_off ? Cue::kFinalAnswerWithSignOff : Cue::kFinalAnswerOrBox;
      }
      const bool near = gap.size() <= kReachOfAnswer + 1;
      if (candidate.kind != Kind::kPlain) {
        if (near) math = std::min(math, candidate.begin);
      } else if (CanFollowCue(candidate, gap)) {
        const bool after_equals = DropBack(gap, " \n*").ends_with('=');
        if (after_equals || (near && plain == kNowhere)) plain = candidate.begin;
      }
    }
    // Arithmetic and its first number begin together, and the number serves if the arithmetic cannot be read.
    for (size_t i = first; i < candidates_.size() && candidates_[i].begin <= cue + kLongReach; ++i) {
      if (candidates_[i].begin == math || candidates_[i].begin == plain) cues_[i] = std::max(cues_[i], strength);
    }
  }

  // A plain candidate must be on the cue's line or start the next, and not be the left side of an equation.
  bool CanFollowCue(const Candidate& candidate, std::string_view gap) const {
    gap = DropBack(gap, "*");
    return gap.substr(0, gap.size() - 1).find('\n') == kNowhere &&
           !DropFront(After(candidate).substr(0, 4), " ").starts_with('=');
  }

  bool AreAlternatives(const Candidate& first, const Candidate& second) const {
    if (first.end > second.begin) return false;
    const std::string_view gap = Between(first.end, second.begin);
    if (second.kind == Kind::kBox && !second.in_math) {
      const bool lists =
          gap.find_first_of(",;") != kNowhere || gap.find(" or ") != kNowhere || gap.find(" and ") != kNowhere;
      return gap.size() < kAdjacentBoxes || (gap.size() < kListedBoxes && lists);
    }
    const bool same_formula =
        first.in_math && gap.find('$') == kNowhere && gap.find("\\)") == kNowhere && gap.find("\\]") == kNowhere;
    std::string joint(gap);
    std::erase_if(joint, [](char c) { return std::string_view(" \n$\\()[]").find(c) != kNowhere; });
    return same_formula || joint == "," || joint == "or" || joint == "and" || joint == ",or" || joint == ",and";
  }

  std::vector<std::string> WithAlternatives(size_t chosen) const {
    std::vector<const Candidate*> same_kind;
    for (const Candidate& candidate : candidates_) {
      if (candidate.kind == candidates_[chosen].kind) same_kind.push_back(&candidate);
    }
    auto first = std::ranges::find(same_kind, &candidates_[chosen]);
    auto last = first;
    while (first != same_kind.begin() && AreAlternatives(*first[-1], *first[0])) --first;
    while (last + 1 != same_kind.end() && AreAlternatives(*last[0], *last[1])) ++last;
    std::vector<std::string> answers = {(*first)->text};
    for (; first != last; ++first) {
      if (first[1]->text != first[0]->text) answers.push_back(first[1]->text);
    }
    return answers;
  }

  std::string reply_;  // In lower case.
  std::vector<Candidate> candidates_;
  std::vector<Cue> cues_;
};

}  // namespace

std::vector<std::string> ExtractAnswers(std::string_view reply, AnswerType expected) {
  constexpr std::string_view kOpening = "<answer>";
  const size_t closing = reply.rfind("</answer>");
  const size_t opening = closing == kNowhere ? kNowhere : reply.rfind(kOpening, closing);
  if (opening != kNowhere) {
    const std::string_view tagged = reply.substr(opening, closing - opening);
    const std::string_view inside = Trim(tagged.substr(kOpening.size()));
    const bool whole =
        expected == AnswerType::kText ? inside.find("\\boxed") == kNowhere : ReadNumber(inside).has_value();
    if (whole) return {std::string(inside)};
    if (std::vector<std::string> answers = Extractor(tagged).Choose(); !answers.empty()) return answers;
  }
  return Extractor(reply).Choose();
}

}  // namespace reins
