#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine.h"

namespace reins {

// What a token adds to the text.
using TokenText = std::function<std::string_view(TokenId)>;

// Ends a response at a stop token, or at the token that completes one of these stop strings or of its request's,
// wherever in the response the string began. A request with synthetic lengths ends at those alone.
// `token_text` is called only if there are stop strings.
StopRule MakeStopRule(Tokens stop_tokens, std::vector<std::string> stop_strings, TokenText token_text);

}  // namespace reins
