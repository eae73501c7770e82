#include "controller/driver/batch_split.h"

#include <algorithm>
#include <queue>
#include <set>
#include <utility>

namespace reins {
namespace {

// Samples [begin, end), which all go to one replica.
struct Piece {
  double cost = 0;  // With its prompts.
  int32_t begin = 0;
  int32_t end = 0;

  // The dearest is placed first, and among equals the earliest.
  bool operator<(const Piece& other) const { return std::pair(cost, other.begin) < std::pair(other.cost, begin); }
};

class Splitter {
 public:
  Splitter(const Batch& batch, int64_t replicas, int32_t together, const SequenceCost& cost)
      : batch_(batch),
        together_(together),
        cost_(cost),
        shares_(replicas),
        loads_(replicas),
        holders_(batch.prompts.size()) {
    for (int64_t replica = 0; replica < replicas; ++replica) by_load_.emplace(0, replica);
  }

  std::vector<std::vector<int32_t>> Run() {
    const double fair_load = AddGroups() / static_cast<double>(shares_.size());
    while (!pieces_.empty()) {
      const Piece piece = pieces_.top();
      pieces_.pop();
      if (piece.end - piece.begin <= together_ || by_load_.begin()->first + piece.cost <= fair_load) {
        Place(piece);
        continue;
      }
      for (int32_t begin = piece.begin; begin < piece.end; begin += together_) {
        AddPiece(begin, std::min(begin + together_, piece.end));
      }
    }
    for (std::vector<int32_t>& share : shares_) std::ranges::sort(share);
    return std::move(shares_);
  }

 private:
  int32_t PromptOf(int32_t sample) const { return batch_.samples[sample].prompt; }
  int64_t PromptLength(int32_t sample) const { return std::ssize(batch_.prompts.at(PromptOf(sample))); }

  // These two return the cost that they add.
  double AddGroups() {
    const auto samples = static_cast<int32_t>(batch_.samples.size());
    double total = 0;
    for (int32_t begin = 0, end = 0; begin < samples; begin = end) {
      while (end < samples && PromptOf(end) == PromptOf(begin)) end = std::min(end + together_, samples);
      total += AddPiece(begin, end);
    }
    return total;
  }

  double AddPiece(int32_t begin, int32_t end) {
    double cost = 0;
    for (int32_t sample = begin; sample < end; ++sample) {
      if (sample == begin || PromptOf(sample) != PromptOf(sample - 1)) cost += cost_(0, PromptLength(sample));
      cost += cost_(PromptLength(sample), std::ssize(batch_.samples[sample].tokens));
    }
    pieces_.push({cost, begin, end});
    return cost;
  }

  // On the replica that it leaves with the least: the lightest, or one that has already paid for its prompt.
  void Place(const Piece& piece) {
    std::set<int64_t>& holders = holders_[PromptOf(piece.begin)];
    std::pair best{by_load_.begin()->first + piece.cost, by_load_.begin()->second};
    for (const int64_t holder : holders) {
      best = std::min(best, {loads_[holder] + piece.cost - cost_(0, PromptLength(piece.begin)), holder});
    }
    const int64_t replica = best.second;
    by_load_.erase({std::exchange(loads_[replica], best.first), replica});
    by_load_.insert(best);
    holders.insert(replica);
    for (int32_t sample = piece.begin; sample < piece.end; ++sample) shares_[replica].push_back(sample);
  }

  const Batch& batch_;
  int32_t together_;
  SequenceCost cost_;

  std::priority_queue<Piece> pieces_;
  std::vector<std::vector<int32_t>> shares_;
  std::vector<double> loads_;
  std::set<std::pair<double, int64_t>> by_load_;
  std::vector<std::set<int64_t>> holders_;  // By prompt.
};

}  // namespace

SequenceCost SequenceCost::Of(const ModelShape& shape) {
  const int64_t block = shape.width * (shape.QkvWidth() + shape.QueryWidth() + (3 * shape.mlp_width));
  const int64_t products = (shape.layers * block) + (shape.scalar_head ? shape.width : shape.width * shape.vocab);
  return {static_cast<double>(2 * shape.layers * shape.QueryWidth()) / static_cast<double>(products)};
}

double SequenceCost::operator()(int64_t earlier, int64_t tokens) const {
  const auto own = static_cast<double>(tokens);
  return own * (1 + (attention * (static_cast<double>(earlier) + (own / 2))));
}

std::vector<std::vector<int32_t>> SplitBatch(const Batch& batch, int64_t replicas, int32_t together,
                                             const SequenceCost& cost) {
  return Splitter(batch, replicas, together, cost).Run();
}

}  // namespace reins
