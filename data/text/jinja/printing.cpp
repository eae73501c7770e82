#include "data/text/jinja/printing.h"

#include <absl/strings/str_format.h>
#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "data/text/jinja/error.h"
#include "data/text/jinja/meter.h"
#include "data/text/unicode.h"

namespace reins::jinja {
namespace {

using Type = Value::Type;

std::string FloatText(double value) {
  if (std::isnan(value)) return "nan";
  const double size = std::abs(value);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 32> buffer{};
  char* end = std::to_chars(buffer.begin(), buffer.end(), value,
                            fixed ? std::chars_format::fixed : std::chars_format::scientific)
                  .ptr;
  std::string text(buffer.data(), end);
  if (fixed && text.find('.') == std::string::npos) text += ".0";
  return text;
}

bool IsPrintable(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  // The separators and controls come last, but for unassigned, which is first.
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

// Appends \n for a newline and so on, if `code` is one of `characters`.
bool AppendShortEscape(char32_t code, std::u32string_view characters, std::string_view letters, std::string& out) {
  const size_t index = characters.find(code);
  if (index != std::u32string_view::npos) out.append({'\\', letters[index]});
  return index != std::u32string_view::npos;
}

// Counts what `out` has gained since `counted`. An escape is several times its character, and slow to write.
void SpendOnEscaping(const std::string& out, size_t& counted) {
  CheckSize(out.size());
  Meter::Spend((out.size() - std::exchange(counted, out.size())) * kWorkOfCharacter);
}

std::string StringRepr(std::string_view text) {
  const char quote = text.find('\'') != text.npos && text.find('"') == text.npos ? '"' : '\'';
  std::string out(1, quote);
  for (size_t counted = 0; !text.empty();) {
    SpendOnEscaping(out, counted);
    const char32_t code = PopFront(text);
    if (AppendShortEscape(code, U"\\\n\r\t", "\\nrt", out)) continue;
    if (code == static_cast<char32_t>(quote)) out += '\\';
    if (IsPrintable(code)) {
      AppendUtf8(code, out);
    } else if (code < 0x100) {
      absl::StrAppendFormat(&out, "\\x%02x", uint32_t{code});
    } else if (code < 0x10000) {
      absl::StrAppendFormat(&out, "\\u%04x", uint32_t{code});
    } else {
      absl::StrAppendFormat(&out, "\\U%08x", uint32_t{code});
    }
  }
  return out + quote;
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(&style) {}

  std::string Finish() { return std::move(out_); }

  void Write(const Value& value) {
    Meter::Spend(kWorkOfStep);
    if (value.is_string()) {
      WriteString(value.text());
    } else if (value.is_array()) {
      WriteEach("[]", value.items(), [&](const Value& item) { Write(item); });
    } else if (value.type() == Type::kDict) {
      Dict members = value.members();
      if (style_->sort_keys) std::ranges::stable_sort(members, Less, &Dict::value_type::first);
      WriteEach("{}", members, [&](const Dict::value_type& member) {
        WriteString(member.first.is_string() ? member.first.text() : Scalar(member.first));
        Append(out_, style_->key_separator);
        Write(member.second);
      });
    } else {
      Append(out_, Scalar(value));
    }
  }

 private:
  static std::string Scalar(const Value& value) {
    if (value.type() == Type::kNone) return "null";
    if (value.type() == Type::kBool) return value.Truthy() ? "true" : "false";
    if (!value.is_number()) value.ThrowNot("a value that JSON can hold");
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() < 0 ? "-Infinity" : "Infinity";
    return ToText(value);
  }

  void WriteString(std::string_view text) {
    out_ += '"';
    for (size_t counted = out_.size(); !text.empty();) {
      SpendOnEscaping(out_, counted);
      const char32_t code = PopFront(text);
      if (AppendShortEscape(code, U"\"\\\n\r\t\b\f", "\"\\nrtbf", out_)) continue;
      if (code >= ' ' && (code < 0x7F || !style_->ensure_ascii)) {
        AppendUtf8(code, out_);
      } else if (code < 0x10000) {
        absl::StrAppendFormat(&out_, "\\u%04x", uint32_t{code});
      } else {
        absl::StrAppendFormat(&out_, "\\u%04x\\u%04x", 0xD7C0 + (code >> 10U), 0xDC00 + (code & 0x3FFU));
      }
    }
    Append(out_, "\"");
  }

  void NewLine() {
    if (!style_->indent) return;
    out_ += '\n';
    for (int level = 0; level < depth_; ++level) Append(out_, *style_->indent);
  }

  template <typename Items, typename WriteItem>
  void WriteEach(std::string_view brackets, const Items& items, const WriteItem& write) {
    out_ += brackets[0];
    ++depth_;
    for (const auto& item : items) {
      if (&item != items.data()) Append(out_, style_->item_separator);
      NewLine();
      write(item);
    }
    --depth_;
    if (!items.empty()) NewLine();
    out_ += brackets[1];
  }

  const JsonStyle* style_;
  std::string out_;
  int depth_ = 0;
};

const Value& ValueToFormat(const List& values, size_t index) {
  if (index >= values.size()) throw TemplateError("a format has more fields than values");
  return values[index];
}

}  // namespace

std::string ToText(const Value& value) {
  if (!value.is_string()) return value.defined() ? Repr(value) : "";
  Meter::Spend(value.text().size());
  return value.text();
}

std::string Repr(const Value& value) {
  Meter::Spend(kWorkOfStep);
  std::string parts;
  const auto add = [&](const std::string& part) { Append(parts, parts.empty() ? part : ", " + part); };
  switch (value.type()) {
    case Type::kUndefined:
      return "Undefined";
    case Type::kNone:
      return "None";
    case Type::kBool:
      return value.Truthy() ? "True" : "False";
    case Type::kInt:
      return std::to_string(value.integer());
    case Type::kFloat:
      return FloatText(value.number());
    case Type::kString:
      return StringRepr(value.text());
    case Type::kMarkup:
      return "Markup(" + StringRepr(value.text()) + ")";
    case Type::kList:
    case Type::kTuple:
      for (const Value& item : value.items()) add(Repr(item));
      if (value.type() == Type::kList) return "[" + parts + "]";
      return "(" + parts + (value.Length() == 1 ? ",)" : ")");
    case Type::kDict:
      for (const auto& [key, member] : value.members()) add(Repr(key) + ": " + Repr(member));
      return "{" + parts + "}";
    default:
      throw TemplateError("printing " + value.TypeName() + " is not implemented");
  }
}

std::string PercentFormat(std::string_view format, const List& values) {
  std::string out;
  size_t used = 0;
  for (size_t at = format.find('%'); at != format.npos; at = format.find('%')) {
    Append(out, format.substr(0, at));
    const std::string_view field = format.substr(at, 2);
    if (field == "%%") {
      out += '%';
    } else if (field == "%s") {
      Append(out, ToText(ValueToFormat(values, used++)));
    } else if (field == "%d") {
      out += std::to_string(ValueToFormat(values, used++).integer());
    } else {
      throw TemplateError("of the % formats, only %s, %d and %% are implemented");
    }
    format.remove_prefix(at + 2);
  }
  if (used < values.size()) throw TemplateError("a format has fewer fields than values");
  Append(out, format);
  return out;
}

std::string BraceFormat(std::string_view format, const Arguments& arguments) {
  Meter::Spend(format.size() * kWorkOfCharacter);
  std::string out;
  size_t used = 0;
  for (size_t at = format.find_first_of("{}"); at != format.npos; at = format.find_first_of("{}")) {
    Append(out, format.substr(0, at));
    format.remove_prefix(at);
    if (format.starts_with("{{") || format.starts_with("}}")) {
      out += format[0];
      format.remove_prefix(2);
      continue;
    }
    const size_t close = format.find('}');
    if (close == 0 || close == format.npos) throw TemplateError("a format has a single brace");
    const std::string_view field = format.substr(1, close - 1);
    size_t index = field.empty() ? used++ : 0;
    const bool numbered = std::from_chars(field.begin(), field.end(), index).ptr == field.end();
    const Value* value = numbered ? &ValueToFormat(arguments.positional, index) : Find(arguments.named, field);
    if (value == nullptr) throw TemplateError("the format {" + std::string(field) + "} is not implemented");
    Append(out, ToText(*value));
    format.remove_prefix(close + 1);
  }
  Append(out, format);
  return out;
}

std::string ToJson(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.Write(value);
  return writer.Finish();
}

}  // namespace reins::jinja
