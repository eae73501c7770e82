#include "environments/math/choices.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <array>
#include <span>

#include "environments/math/characters.h"

namespace reins {
namespace {

constexpr size_t kNowhere = std::u32string_view::npos;

// In lower case, and in order of precedence. A space before the colon stands for any whitespace, or none.
constexpr auto kCues = std::to_array<std::u32string_view>({
    U"answer :",
    U"উত্তর :",
    U"उत्तर :",
    U"উত্তরঃ",
    U"antwort :",
    U"답변 :",
    U"정답 :",
    U"답 :",
    U"答案 ：",
    U"答案 :",
    U"答 ：",
    U"答 :",
    U"答复 ：",
    U"答曰 ：",
    U"الإجابة:",
    U"الجواب:",
    U"إجابة:",
    U"الإجابة النهائية:",
    U"الإجابة الصحيحة:",
    U"الإجابة الصحيحة هي:",
    U"الإجابة هي:",
    U"الجواب النهائي:",
    U"respuesta :",
    U"risposta :",
    U"答え :",
    U"答え ：",
    U"回答 :",
    U"回答 ：",
    U"解答 :",
    U"jawaban :",
    U"réponse :",
    U"resposta :",
    U"jibu :",
    U"idahun :",
    U"ìdáhùn :",
    U"idáhùn :",
    U"àmọ̀nà :",
    U"àdáhùn :",
    U"ànúgọ :",
    U"àṣàyàn :",
});

// Each returns the Latin letter that a character stands for, or 0.
using LetterReader = char (*)(char32_t);

char AnyLetter(char32_t character) {
  return character < 0x80 && absl::ascii_isalpha(character) ? static_cast<char>(character) : '\0';
}

char OneOfFour(char32_t character) {
  for (const std::u32string_view alphabet : {U"ABCD", U"أبجد", U"অবডঢ", U"ＡＢＣＤ"}) {
    if (const size_t index = alphabet.find(character); index != kNowhere) return static_cast<char>('A' + index);
  }
  return character >= U'a' && character <= U'd' ? static_cast<char>(character) : '\0';
}

std::optional<std::string> FindChoice(std::string_view reply, std::span<const std::u32string_view> cues,
                                      LetterReader read) {
  const std::u32string text = ToCharacters(WithoutMarkup(reply));
  const std::u32string lower = ToLowerCase(text);
  for (const std::u32string_view cue : cues) {
    const bool spaced = cue[cue.size() - 2] == U' ';
    const std::u32string_view word = cue.substr(0, cue.size() - (spaced ? 2 : 1));
    for (size_t at = lower.find(word); at != kNowhere; at = lower.find(word, at + 1)) {
      std::u32string_view rest = std::u32string_view(text).substr(at + word.size());
      if (spaced) rest = DropLeadingSpaces(rest);
      const size_t place = rest.starts_with(cue.back()) ? rest.find_first_not_of(U" \t", 1) : kNowhere;
      if (place != kNowhere && read(rest[place]) != '\0') return std::string(1, read(rest[place]));
    }
  }
  return std::nullopt;
}

}  // namespace

std::string WithoutMarkup(std::string_view text) {
  std::string plain(text);
  for (const char* markup : {"**", "$\\boxed{", "}$", "\\$", "$\\text{", "$", "\\mathrm{", "\\{", "\\text", "\\(",
                             "\\mathbf{", "{", "\\boxed"}) {
    absl::StrReplaceAll({{markup, ""}}, &plain);
  }
  return plain;
}

std::optional<std::string> FindEnglishChoice(std::string_view reply) {
  return FindChoice(reply, std::span(kCues).first(1), AnyLetter);
}

std::optional<std::string> FindMultilingualChoice(std::string_view reply) {
  return FindChoice(reply, kCues, OneOfFour);
}

}  // namespace reins
