#include "algorithms/rollouts/eval_scores.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <map>
#include <numbers>
#include <valarray>
#include <vector>

#include "base/error.h"

namespace reins {
namespace {

// Choosing k of n attempts is like taking each by the toss of a coin, given that k are taken in all. Under the coin,
// answers get their votes independently, so an event about all of them is a product of polynomials, one an answer,
// whose z^j term is the chance that j attempts are taken. The z^k term of that product is what we want.
//
// A polynomial is held as its values at roots of unity, where multiplying is cheap and nothing exceeds 1.
class CoinTosses {
 public:
  using Polynomial = std::valarray<std::complex<double>>;

  // With fewer than n + 1 roots, terms that many degrees from k are mistaken for it. By Hoeffding's inequality, those
  // 5 sqrt(n) away have a chance below 1e-20.
  CoinTosses(int64_t n, int64_t k)
      : n_(n),
        k_(k),
        roots_(std::min(n + 1, 2 + static_cast<int64_t>(5 * std::sqrt(n)))),
        heads_(static_cast<double>(k) / static_cast<double>(n + 1)),
        log_factorials_(n + 1) {
    for (int64_t i = 1; i <= n; ++i)
      log_factorials_[i] = log_factorials_[i - 1] + std::log(static_cast<long double>(i));
  }

  // That exactly `taken` of `tossed` attempts are taken, `forced` of them given ones and the rest among `free` others.
  double Chance(int64_t tossed, int64_t taken, int64_t free, int64_t forced = 0) const {
    const int64_t picked = taken - forced;
    if (picked > free) return 0;
    const auto log_ways =
        static_cast<double>(log_factorials_[free] - log_factorials_[picked] - log_factorials_[free - picked]);
    return std::exp(log_ways + (static_cast<double>(taken) * std::log(heads_)) +
                    (static_cast<double>(tossed - taken) * std::log1p(-heads_)));
  }

  Polynomial Power(int64_t degree) const {
    Polynomial values(roots_);
    const double angle = 2 * std::numbers::pi / static_cast<double>(roots_);
    for (int64_t i = 0; i < roots_; ++i) values[i] = std::polar(1.0, angle * static_cast<double>(i * degree % roots_));
    return values;
  }

  double GivenKTaken(const Polynomial& event) const {
    return (event * Power(-k_)).sum().real() / static_cast<double>(roots_) / Chance(n_, k_, n_);
  }

 private:
  int64_t n_;
  int64_t k_;
  int64_t roots_;
  double heads_;
  std::vector<long double> log_factorials_;
};

using Polynomial = CoinTosses::Polynomial;
using Factor = Polynomial::value_type;

struct Answer {
  bool correct = false;
  int64_t attempts = 0;
  int64_t later_attempts = 0;  // After the one being looked at.
  Polynomial fewer_votes;      // That it gets fewer votes than the winner.
};

// That a correct answer wins with exactly `votes`, which `contenders` are frequent enough to reach. The sum is over the
// winner's first vote: a rival then has fewer votes, or as many and all of them later.
Polynomial CorrectWinner(const CoinTosses& coin, int64_t votes, std::span<Answer* const> by_attempt,
                         std::span<Answer* const> contenders) {
  constexpr double kNegligible = 1e-20;
  const Polynomial power = coin.Power(votes);
  Polynomial wins(power.size());
  for (Answer* answer : contenders) answer->later_attempts = answer->attempts;
  for (Answer* winner : by_attempt) {
    --winner->later_attempts;
    if (!winner->correct || winner->attempts < votes) continue;
    const double chance = coin.Chance(winner->attempts, votes, winner->later_attempts, /*forced=*/1);
    if (chance < kNegligible) continue;
    Polynomial win = power * Factor(chance);
    for (const Answer* rival : contenders) {
      if (rival == winner) continue;
      win *= rival->fewer_votes + (power * Factor(coin.Chance(rival->attempts, votes, rival->later_attempts)));
    }
    wins += win;
  }
  return wins;
}

}  // namespace

double PassAtK(std::span<const GradedAnswer> attempts, int64_t k) {
  const int64_t n = std::ssize(attempts);
  REINS_CHECK(1 <= k && k <= n);
  const int64_t wrong = std::ranges::count(attempts, false, &GradedAnswer::correct);
  if (wrong < k) return 1;
  double all_wrong = 1;
  for (int64_t i = 0; i < k; ++i) all_wrong *= static_cast<double>(wrong - i) / static_cast<double>(n - i);
  return 1 - all_wrong;
}

double ConsAtK(std::span<const GradedAnswer> attempts, int64_t k) {
  REINS_CHECK(1 <= k && k <= std::ssize(attempts));
  const CoinTosses coin(std::ssize(attempts), k);
  Polynomial outvoted = coin.Power(0);  // All the answers that are too rare to be contenders.
  Polynomial correct(outvoted.size());

  std::map<std::optional<std::string>, Answer> answers;
  std::vector<Answer*> by_attempt;
  std::vector<Answer*> contenders;
  for (const GradedAnswer& attempt : attempts) {
    Answer& answer = answers[attempt.answer];
    if (answer.attempts++ == 0) {
      answer.correct = attempt.correct;
      answer.fewer_votes.resize(correct.size());
      contenders.push_back(&answer);
    }
    by_attempt.push_back(&answer);
  }

  for (int64_t votes = 1; votes <= k && !contenders.empty(); ++votes) {
    const Polynomial power = coin.Power(votes - 1);
    for (Answer* answer : contenders) {
      answer->fewer_votes += power * Factor(coin.Chance(answer->attempts, votes - 1, answer->attempts));
      if (answer->attempts < votes) outvoted *= answer->fewer_votes;
    }
    std::erase_if(contenders, [&](const Answer* answer) { return answer->attempts < votes; });
    correct += outvoted * CorrectWinner(coin, votes, by_attempt, contenders);
  }
  return std::round(std::clamp(coin.GivenKTaken(correct), 0.0, 1.0) * 1e10) / 1e10;
}

}  // namespace reins
