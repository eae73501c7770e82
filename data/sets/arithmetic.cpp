#include "data/sets/arithmetic.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <unordered_map>

#include "base/error.h"
#include "base/random.h"

namespace reins {
namespace {

// Draws from 0 to size - 1 without replacement: a shuffle that stores only the places it has touched.
class Deck {
 public:
  Deck(uint64_t size, uint64_t key) : left_(size), key_(key) {}

  bool empty() const { return left_ == 0; }

  uint64_t Draw() {
    const uint64_t place = SubKey(key_, left_) % left_;
    const uint64_t card = At(place);
    const uint64_t last = At(--left_);
    moved_[place] = last;
    return card;
  }

 private:
  uint64_t At(uint64_t place) const {
    const auto found = moved_.find(place);
    return found == moved_.end() ? place : found->second;
  }

  uint64_t left_;
  uint64_t key_;
  std::unordered_map<uint64_t, uint64_t> moved_;
};

struct Question {
  int64_t left = 0;
  char sign = '+';
  int64_t right = 0;

  int64_t Answer() const {
    if (sign == '*') return left * right;
    return sign == '+' ? left + right : left - right;
  }

  std::string Expression() const {
    return absl::StrFormat("%d %c %s", left, sign, right < 0 ? absl::StrCat("(", right, ")") : absl::StrCat(right));
  }

  std::string Family() const {
    return (sign != '-' && left > right ? Question{right, sign, left} : *this).Expression();
  }
};

int64_t WrongAnswer(int64_t answer, uint64_t key) {
  constexpr uint64_t kMostError = 10;
  const auto error = static_cast<int64_t>(1 + (key / 2 % kMostError));
  return key % 2 == 0 && error <= answer ? answer - error : answer + error;
}

std::string Ending(int64_t answer) { return absl::StrCat(R"([{"role":"assistant","content":")", answer, R"("}])"); }

Row ToRow(const Question& question, int64_t number, RowUse use, uint64_t key) {
  const std::string text = "What is " + question.Expression() + "?";
  const int64_t answer = question.Answer();
  Row row{.line = number,
          .messages = absl::StrCat(R"([{"role":"user","content":")", text, R"("}])"),
          .roles = "user",
          .family = question.Family()};
  if (use == RowUse::kGrading) {
    row.record = absl::StrCat(R"({"input":")", text, R"(","output":")", answer, R"("})");
    row.ground_truth = absl::StrCat(answer);
    return row;
  }
  row.endings.push_back(Ending(answer));
  if (use == RowUse::kPreference) row.endings.push_back(Ending(WrongAnswer(answer, key)));
  return row;
}

}  // namespace

void DrawArithmeticRows(const DatasetConfig& entry, RowUse use, const std::function<void(Row)>& add) {
  const ArithmeticConfig& config = entry.arithmetic;
  const uint64_t operands = config.max_operand - config.min_operand + 1;
  Deck deck(operands * operands * config.operators.size(), entry.seed);
  const uint64_t errors_key = SubKey(entry.seed, 0);  // The deck never takes this one.
  // With mostly negative operands, nearly every sum is passed over.
  constexpr int64_t kPatience = 100000;
  constexpr int64_t kPatiencePerRow = 20;

  int64_t rows = 0;
  for (int64_t draws = 0; rows < config.size; ++draws) {
    if (deck.empty()) {
      throw ConfigError(entry.key + ".size",
                        absl::StrCat("these operators and operands give only ", rows, " questions, not ", config.size,
                                     "; lower the size, or raise max_operand"));
    }
    if (draws > kPatience + (kPatiencePerRow * rows)) {
      throw ConfigError(entry.key + ".min_operand",
                        "nearly all the answers would be negative; raise it, or max_operand");
    }
    const uint64_t card = deck.Draw();
    const Question question{.left = config.min_operand + static_cast<int64_t>(card % operands),
                            .sign = config.operators[card / operands / operands],
                            .right = config.min_operand + static_cast<int64_t>(card / operands % operands)};
    if (question.Answer() >= 0) add(ToRow(question, ++rows, use, SubKey(errors_key, card)));
  }
}

}  // namespace reins
