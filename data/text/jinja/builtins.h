#pragma once

#include <string>
#include <string_view>

#include "data/text/jinja/value.h"

// What templates call by name. An unknown filter or test throws TemplateError.
namespace reins::jinja {

// `value | name(arguments)`, in filters.cpp.
Value ApplyFilter(const std::string& name, const Value& value, const Arguments& arguments);

// `value is name(arguments)`, in predicates.cpp.
bool ApplyTest(const std::string& name, const Value& value, const Arguments& arguments);

// A method bound to `object`, or a field of the loop, in methods.cpp. Undefined if there is none.
// As in Transformers' sandbox, no method changes its object.
Value FindAttribute(const Value& object, std::string_view name);

// dict, range, raise_exception and strftime_now, in globals.cpp. Undefined for any other name.
Value FindGlobal(std::string_view name);

// The members that dict(...) and namespace(...) start with.
Dict MembersFrom(const Arguments& arguments);

// Calls a method that `object` must have.
Value CallMethod(const Value& object, std::string_view name, const Arguments& arguments);

}  // namespace reins::jinja
