#pragma once

// The values of the check language, and Python's rules for them. What Python would raise throws Error.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "algorithms/checks/history.h"

namespace reins::checks {

struct Value;
using Values = std::vector<Value>;
using List = std::shared_ptr<const Values>;  // Tuples and generators too.

// The first alternative is None. The last two act as dicts with strings for keys, and point into the caller's History.
struct Value : std::variant<std::monostate, bool, int64_t, double, std::string, List, const Series*, const History*> {
  using variant::variant;

  template <typename T>
  const T* If() const {
    return std::get_if<T>(this);
  }
};

// Bounds the time and memory of one check.
class Budget {
 public:
  explicit Budget(uint64_t most_operations = 20'000'000) : most_operations_(most_operations) {}

  void Spend(uint64_t operations);
  // An operation on `value`. Strings are copied, so a long one costs as much as the numbers that would fit in it.
  void SpendOn(const Value& value);

  // The lists that exist at once hold at most a quarter as many items as the check has operations. An item counts
  // from Append until the list that MakeList made of it is freed.
  void Append(Values& items, Value item);
  List MakeList(Values items);

 private:
  void Hold(uint64_t items);

  uint64_t most_operations_;
  uint64_t spent_ = 0;
  std::shared_ptr<uint64_t> held_ = std::make_shared<uint64_t>(0);  // Shared with the lists.
};

std::string Show(const Value& value);  // Short, for people. Numbers are as Python prints them.
bool IsTrue(const Value& value);
std::optional<int64_t> WholeNumber(const Value& value);  // Of an int or a bool.
double NumberOf(const Value& value);
int64_t Length(const Value& value);

// What a `for` goes through: a list's items, or a dict's keys.
List Items(const Value& value, Budget& budget);
// A dict's value, if it has the key.
std::optional<Value> Find(const Value& dict, const Value& key);
Value Index(const Value& container, const Value& key);
Value Slice(const Value& list, const Value& start, const Value& end, Budget& budget);

// `sign` is one of + - * / // % **.
Value Calculate(std::string_view sign, const Value& left, const Value& right);
// `sign` is one of < <= > >= == != in, or "not in".
bool Compare(std::string_view sign, const Value& left, const Value& right, Budget& budget);

}  // namespace reins::checks
