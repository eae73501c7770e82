#pragma once

#include <string>
#include <string_view>

#include "data/text/jinja/value.h"

namespace reins::jinja {

// `op` is one of + - * / // % ** ~. Integers are 64-bit, and overflow is an error.
Value Calculate(std::string_view op, const Value& a, const Value& b);

// `op` is one of == != < <= > >= in, and "not in".
bool Compare(std::string_view op, const Value& a, const Value& b);

// `object.name` prefers a method to an item of that name, and `object[key]` the item. Both give undefined for neither.
Value GetAttribute(const Value& object, const std::string& name);
Value GetItem(const Value& object, const Value& key);

// Bounds that are undefined or none take their defaults.
Value Slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace reins::jinja
