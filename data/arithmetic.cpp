#include "data/arithmetic.h"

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

Row ToRow(const Question& question, int64_t number) {
  const std::string text = "What is " + question.Expression() + "?";
  const std::string answer = absl::StrCat(question.Answer());
  return {.line = number,
          .record = absl::StrCat(R"({"input":")", text, R"(","output":")", answer, R"("})"),
          .messages = absl::StrCat(R"([{"role":"user","content":")", text, R"("}])"),
          .roles = "user",
          .ground_truth = answer,
          .family = question.Family()};
}

}  // namespace

std::vector<Row> MakeArithmeticRows(const DatasetConfig& entry) {
  const ArithmeticConfig& config = entry.arithmetic;
  const uint64_t operands = config.max_operand - config.min_operand + 1;
  Deck deck(operands * operands * config.operators.size(), entry.seed);
  // With mostly negative operands, nearly every sum is passed over.
  constexpr int64_t kPatience = 100000;
  constexpr int64_t kPatiencePerRow = 20;

  std::vector<Row> rows;
  for (int64_t draws = 0; std::ssize(rows) < config.size; ++draws) {
    if (deck.empty()) {
      throw ConfigError(entry.key + ".size",
                        absl::StrCat("these operators and operands give only ", rows.size(), " questions, not ",
                                     config.size, "; lower the size, or raise max_operand"));
    }
    if (draws > kPatience + (kPatiencePerRow * std::ssize(rows))) {
      throw ConfigError(entry.key + ".min_operand",
                        "nearly all the answers would be negative; raise it, or max_operand");
    }
    const uint64_t card = deck.Draw();
    const Question question{.left = config.min_operand + static_cast<int64_t>(card % operands),
                            .sign = config.operators[card / operands / operands],
                            .right = config.min_operand + static_cast<int64_t>(card / operands % operands)};
    if (question.Answer() >= 0) rows.push_back(ToRow(question, std::ssize(rows) + 1));
  }
  return rows;
}

}  // namespace reins
