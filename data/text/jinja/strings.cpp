#include "data/text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "data/text/jinja/error.h"
#include "data/text/jinja/meter.h"
#include "data/text/jinja/printing.h"
#include "data/text/unicode.h"

namespace reins::jinja {
namespace {

constexpr char32_t kSharpS = 0xDF;

void SpendOnCharacters(std::string_view text) { Meter::Spend(text.size() * kWorkOfCharacter); }

auto OneOf(const Value& characters) {
  std::u32string codes;
  if (characters.given()) {
    Meter::Spend(characters.text().size() * kWorkOfStep);
    for (std::string_view rest = characters.text(); !rest.empty();) codes += PopFront(rest);
    std::ranges::sort(codes);
  }
  return [codes, spaces = !characters.given()](char32_t code) {
    Meter::Spend(kWorkOfCharacter);
    return spaces ? IsSpace(code) : std::ranges::binary_search(codes, code);
  };
}

void AddPiece(std::string_view piece, List& pieces) {
  CheckSize(pieces.size() * sizeof(Value));
  pieces.push_back(Value::String(std::string(piece)));
}

std::string Reverse(std::string_view text) {
  SpendOnCharacters(text);
  std::string out;
  while (!text.empty()) AppendUtf8(PopBack(text), out);
  return out;
}

void AppendInCase(char32_t code, bool upper, std::string& out) {
  if (upper && code == kSharpS) {
    out += "SS";
  } else {
    AppendUtf8((upper ? utf8proc_toupper : utf8proc_tolower)(static_cast<utf8proc_int32_t>(code)), out);
  }
}

std::string ToCase(std::string_view text, bool upper) {
  SpendOnCharacters(text);
  std::string out;
  while (!text.empty()) AppendInCase(PopFront(text), upper, out);
  return out;
}

}  // namespace

bool IsSpace(char32_t code) { return IsWhitespace(code) || (code >= 0x1C && code <= 0x1F); }

size_t FindText(std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  const void* found = memmem(text.data(), text.size(), part.data(), part.size());
  const size_t at = found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
  Meter::Spend(kWorkOfItem + part.size() + std::min(at, text.size()));
  return at;
}

std::string_view StripFront(std::string_view text, const Value& characters) {
  return TrimFront(text, OneOf(characters));
}

std::string_view StripBack(std::string_view text, const Value& characters) { return TrimBack(text, OneOf(characters)); }

List Split(std::string_view text, const Value& separator, int64_t limit) {
  List pieces;
  if (!separator.given()) {
    SpendOnCharacters(text);
    for (text = StripFront(text); !text.empty(); text = StripFront(text)) {
      const std::string_view rest = limit-- == 0 ? "" : TrimFront(text, std::not_fn(IsSpace));
      AddPiece(text.substr(0, text.size() - rest.size()), pieces);
      text = rest;
    }
    return pieces;
  }
  if (separator.text().empty()) throw TemplateError("cannot split on an empty separator");
  for (size_t at = FindText(text, separator.text()); at != text.npos && limit-- != 0;
       at = FindText(text, separator.text())) {
    AddPiece(text.substr(0, at), pieces);
    text.remove_prefix(at + separator.text().size());
  }
  AddPiece(text, pieces);
  return pieces;
}

List SplitFromBack(std::string_view text, const Value& separator, int64_t limit) {
  List pieces = Split(Reverse(text), separator.given() ? Value::String(Reverse(separator.text())) : separator, limit);
  for (Value& piece : pieces) piece = Value::String(Reverse(piece.text()));
  std::ranges::reverse(pieces);
  return pieces;
}

List SplitLines(std::string_view text, bool keep_ends) {
  constexpr std::u32string_view kLineEnds = U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029";
  SpendOnCharacters(text);
  List lines;
  while (!text.empty()) {
    std::string_view rest = TrimFront(text, [&](char32_t code) { return kLineEnds.find(code) == kLineEnds.npos; });
    const size_t length = text.size() - rest.size();
    if (!rest.empty() && PopFront(rest) == '\r' && rest.starts_with('\n')) rest.remove_prefix(1);
    AddPiece(text.substr(0, keep_ends ? text.size() - rest.size() : length), lines);
    text = rest;
  }
  return lines;
}

std::string Join(const List& items, std::string_view separator) {
  std::string out;
  for (const Value& item : items) {
    if (&item != items.data()) Append(out, separator);
    Append(out, ToText(item));
  }
  return out;
}

std::string Replace(std::string_view text, std::string_view from, std::string_view to, int64_t limit) {
  std::string out;
  for (size_t at = FindText(text, from); at != text.npos && limit-- != 0; at = FindText(text, from)) {
    Append(out, text.substr(0, at));
    Append(out, to);
    text.remove_prefix(at + from.size());
    if (text.empty()) break;
    if (from.empty()) AppendUtf8(PopFront(text), out);
  }
  Append(out, text);
  return out;
}

std::string Repeat(std::string_view text, int64_t times) {
  const size_t size = CheckRepeats(text.size(), times) * text.size();
  Meter::Spend(size);
  std::string out(text.substr(0, size));
  out.reserve(size);
  while (out.size() < size) out.append(out, 0, size - out.size());
  return out;
}

std::string EscapeHtml(const Value& value) {
  if (value.type() == Value::Type::kMarkup) return ToText(value);
  std::string text = ToText(value);
  for (const auto& [character, entity] :
       {std::pair("&", "&amp;"), {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}) {
    text = Replace(text, character, entity, -1);
  }
  return text;
}

std::string Upper(std::string_view text) { return ToCase(text, true); }
std::string Lower(std::string_view text) { return ToCase(text, false); }

std::string CapitalizeAfter(std::string_view text, bool (*is_break)(char32_t)) {
  SpendOnCharacters(text);
  std::string out;
  for (bool upper = true; !text.empty();) {
    const char32_t code = PopFront(text);
    AppendInCase(code, upper, out);
    upper = is_break(code);
  }
  return out;
}

bool IsUncased(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category != UTF8PROC_CATEGORY_LU && category != UTF8PROC_CATEGORY_LL && category != UTF8PROC_CATEGORY_LT;
}

}  // namespace reins::jinja
