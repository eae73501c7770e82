#include "data/sets/row_images.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "data/files/records.h"
#include "data/images/image_file.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMark = "<image>";
constexpr std::string_view kDataUri = "data:";
constexpr size_t kMostImages = 256;

struct ImageFile {
  std::string bytes;
  std::string path;
};

// Inside the wrappers of Hugging Face's, Qwen's and OpenAI's formats. Null for a part that only marks a place.
const Json* Unwrapped(const Json& value, bool& is_bytes) {
  if (!value.is_object()) return &value;
  for (const char* key : {"bytes", "image", "image_url", "url", "path"}) {
    const auto inner = value.find(key);
    if (inner == value.end() || inner->is_null()) continue;
    is_bytes = inner.key() == "bytes";
    return Unwrapped(*inner, is_bytes);
  }
  return nullptr;
}

bool HoldsAnImage(const Json& part) {
  bool is_bytes = false;
  return Unwrapped(part, is_bytes) != nullptr;
}

std::string FromBase64(const std::string& text) {
  std::string bytes;
  if (!absl::Base64Unescape(text, &bytes)) throw InputError("is not valid base64");
  return bytes;
}

ImageFile FromPath(const std::string& written, const fs::path& data_file) {
  constexpr size_t kLongestShown = 200;
  for (const fs::path& folder : {data_file.parent_path(), fs::path()}) {
    const fs::path file = folder / std::string(absl::StripPrefix(written, "file://"));
    std::error_code ignored;
    if (!fs::is_regular_file(file, ignored)) continue;
    try {
      return {ReadFile(file, kMostRecordBytes), fs::absolute(file)};
    } catch (const InputError& error) {
      throw InputError(absl::StrCat("cannot be used: ", error.what()));
    }
  }
  throw InputError(
      absl::StrCat("names no file, from the data file's folder or from the working directory: ",
                   Json(written.substr(0, kLongestShown)).dump(-1, ' ', false, Json::error_handler_t::ignore)));
}

// Throws InputError with a message that reads on from the field's name.
ImageFile Load(const Json& wrapped, const fs::path& data_file) {
  bool is_bytes = false;
  const Json* value = Unwrapped(wrapped, is_bytes);
  if (value != nullptr && value->is_binary()) {
    return {{reinterpret_cast<const char*>(value->get_binary().data()), value->get_binary().size()}};
  }
  if (value == nullptr || !value->is_string()) throw InputError("must be an image's bytes, path or data URI");
  const auto& text = value->get_ref<const std::string&>();
  if (text.starts_with(kDataUri)) return {FromBase64(text.substr(text.find(',') + 1))};
  if (is_bytes) return {FromBase64(text)};
  if (text.starts_with("http://") || text.starts_with("https://")) {
    throw InputError("is a URL, and images are not downloaded; save it, and give its path");
  }
  return FromPath(text, data_file);
}

void AddImage(const RowReader& reader, const Json& value, const std::string& field, NewRow& row) {
  if (row.images.size() == kMostImages) reader.Fail(field, absl::StrCat("is past a row's ", kMostImages, " images"));
  try {
    ImageFile image = Load(value, reader.file());
    InspectImage(image.bytes);
    VerifyImageChecksums(image.bytes);
    row.images.push_back(std::make_shared<const std::string>(std::move(image.bytes)));
    row.image_paths.push_back(std::move(image.path));
  } catch (const InputError& error) {
    reader.Fail(field,
                absl::StrCat(error.what(), ". To do without images, set ", reader.entry().key, ".image_key to null"));
  }
}

// False if there are none.
bool TurnMarksIntoParts(Json& messages) {
  bool found = false;
  for (Json& message : messages) {
    Json& content = message["content"];
    if (!content.is_string() || RoleOf(message) == "assistant") continue;
    const std::vector<std::string> texts = absl::StrSplit(content.get_ref<const std::string&>(), kMark);
    if (texts.size() == 1) continue;
    found = true;
    content = Json::array();
    for (size_t i = 0; i < texts.size(); ++i) {
      if (i > 0) content.push_back(EmptyImagePart());
      if (!texts[i].empty()) content.push_back(TextPartOf(texts[i]));
    }
  }
  return found;
}

void LeadTheQuestion(size_t images, Json& messages) {
  const auto is_question = [](const Json& message) { return RoleOf(message) == "user"; };
  Json& content = (*std::find_if(messages.begin(), messages.end(), is_question))["content"];
  Json parts(images, EmptyImagePart());
  parts.push_back(TextPartOf(content.get<std::string>()));
  content = std::move(parts);
}

std::vector<Json*> ImageParts(Json& messages) {
  std::vector<Json*> parts;
  for (Json& message : messages) {
    if (!message["content"].is_array()) continue;
    for (Json& part : message["content"]) {
      if (IsImagePart(part)) parts.push_back(&part);
    }
  }
  return parts;
}

}  // namespace

void TakeImages(const RowReader& reader, const ImageColumn& column, const std::string& field, Json& messages,
                NewRow& row) {
  if (ImageParts(messages).empty() && !TurnMarksIntoParts(messages)) LeadTheQuestion(column.values.size(), messages);
  const std::vector<Json*> parts = ImageParts(messages);
  const size_t places = std::ranges::count_if(parts, [](const Json* part) { return !HoldsAnImage(*part); });
  // Some sets hold each image twice: in its message, and in the column.
  if (places != column.values.size() && (places > 0 || parts.size() != column.values.size())) {
    reader.Fail(field,
                absl::StrCat("has places for ", places, " images, but ",
                             column.field.empty() ? absl::StrCat("the row has none; name their field in ",
                                                                 reader.entry().key, ".image_key")
                                                  : absl::StrCat("\"", column.field, "\" has ", column.values.size())));
  }
  size_t taken = 0;
  for (Json* part : parts) {
    if (HoldsAnImage(*part)) {
      AddImage(reader, *part, absl::StrCat(field, ", image ", row.images.size() + 1), row);
    } else {
      AddImage(reader, *column.values[taken], places > 1 ? absl::StrCat(column.field, "[", taken, "]") : column.field,
               row);
      ++taken;
    }
    *part = EmptyImagePart();
  }
}

Json WithoutImageData(const Json& value) {
  if (value.is_binary() || (value.is_string() && value.get_ref<const std::string&>().starts_with("data:image/"))) {
    return nullptr;
  }
  if (!value.is_structured()) return value;
  Json copy(value.type());
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (value.is_array()) {
      copy.push_back(WithoutImageData(*item));
    } else {
      const bool is_base64 = item.key() == "bytes" && item->is_string();
      copy.get_ref<Json::object_t&>().emplace_back(item.key(), is_base64 ? Json() : WithoutImageData(*item));
    }
  }
  return copy;
}

}  // namespace reins
