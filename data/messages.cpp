#include "data/messages.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace reins {

// Braces would make and copy a list for each member, and every row comes through here.
Json MessageOf(const std::string& role, std::string content) {
  Json message = Json::object();
  auto& members = message.get_ref<Json::object_t&>();
  members.reserve(2);
  members.emplace_back("role", role);
  members.emplace_back("content", std::move(content));
  return message;
}

Json ListOf(Json item) {
  Json list = Json::array();
  list.push_back(std::move(item));
  return list;
}

const std::string& RoleOf(const Json& message) { return message["role"].get_ref<const std::string&>(); }

Json TextPartOf(std::string text) { return {{"type", "text"}, {"text", std::move(text)}}; }

Json EmptyImagePart() { return {{"type", "image"}}; }

bool IsImagePart(const Json& part) {
  const auto type = part.find("type");
  return type != part.end() && (*type == "image" || *type == "image_url");
}

bool HasImageParts(const Json& content) {
  return content.is_array() && std::any_of(content.begin(), content.end(), IsImagePart);
}

}  // namespace reins
