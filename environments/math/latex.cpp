#include "environments/math/latex.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

namespace reins {
namespace {

using Rewrite = std::pair<std::string_view, std::string_view>;

constexpr auto kRewrites = std::to_array<Rewrite>({
    {"\\\\", "\\\\"},
    {"\\{", "\\{"},
    {"\\}", "\\}"},
    {"\\left", ""},
    {"\\right", ""},
    {"\\(", ""},
    {"\\)", ""},
    {"\\[", ""},
    {"\\]", ""},
    {"\\displaystyle", ""},
    {"\\,", " "},
    {"\\;", " "},
    {"\\:", " "},
    {"\\ ", " "},
    {"\\quad", " "},
    {"~", " "},
    {"\\! ", ""},
    {"\\!", ""},
    {"\"", ""},
    {"{,}", ","},
    {"^\\circ", ""},
    {"^{\\circ}", ""},
    {"\\degree", ""},
    {"°", ""},
    {"\\%", "%"},
    {"\\times", "*"},
    {"\\cdot", "*"},
    {"×", "*"},
    {"·", "*"},
    {"\\div", "/"},
    {"÷", "/"},
    {"−", "-"},
    {"π", "\\pi "},
    {"\\dfrac", "\\frac"},
    {"\\tfrac", "\\frac"},
    {"\\cfrac", "\\frac"},
    {"\\dbinom", "\\binom"},
    {"\\tbinom", "\\binom"},
});

constexpr auto kWrappers =
    std::to_array<std::string_view>({"\\text{", "\\textbf{", "\\textit{", "\\textrm{", "\\textnormal{", "\\mathrm{",
                                     "\\mathbf{", "\\mathit{", "\\mbox{", "\\boxed{"});

// So that \left is not found in \leftarrow.
bool StartsWithWhole(std::string_view text, std::string_view start) {
  if (!text.starts_with(start)) return false;
  return text.size() == start.size() || !absl::ascii_isalpha(start.back()) || !absl::ascii_isalpha(text[start.size()]);
}

}  // namespace

size_t CurrencySize(std::string_view text) {
  for (const std::string_view sign : {"$", "\\$", "€", "£", "¥", "₹", "₽", "₩"}) {
    if (text.starts_with(sign)) return sign.size();
  }
  return 0;
}

std::string Simplify(std::string_view latex) {
  std::string out;
  std::vector<bool> is_wrapper;  // For each open brace.
  while (!latex.empty()) {
    const auto* rewrite = std::ranges::find_if(kRewrites, [&](Rewrite r) { return StartsWithWhole(latex, r.first); });
    const auto* wrapper = std::ranges::find_if(kWrappers, [&](std::string_view w) { return latex.starts_with(w); });
    size_t size = 1;
    if (const size_t currency = CurrencySize(latex); currency > 0) {
      size = currency;
    } else if (rewrite != kRewrites.end()) {
      size = rewrite->first.size();
      out += rewrite->second;
    } else if (wrapper != kWrappers.end()) {
      size = wrapper->size();
      is_wrapper.push_back(true);
      out += kTextMark;
    } else if (latex[0] == '}' && !is_wrapper.empty()) {
      if (!is_wrapper.back()) out += '}';
      is_wrapper.pop_back();
    } else {
      if (latex[0] == '{') is_wrapper.push_back(false);
      out += absl::ascii_isspace(latex[0]) ? ' ' : latex[0];
    }
    latex.remove_prefix(size);
  }
  return out;
}

std::string NormalizeText(std::string_view latex) {
  std::string out;
  for (const char c : Simplify(latex)) {
    if (c == '}' && out.size() >= 2 && out[out.size() - 2] == '{') {
      out.erase(out.size() - 2, 1);
    } else if (c != ' ' && c != kTextMark) {
      out += absl::ascii_tolower(c);
    }
  }
  if (out.ends_with('.')) out.pop_back();
  return out;
}

}  // namespace reins
