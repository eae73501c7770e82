#pragma once

// Keeps a config's secrets out of what is saved or shown. docs/config.md says what counts as one.

#include <set>
#include <string>

#include "base/json.h"
#include "spec/config/tree.h"

namespace reins::config {

// `value`, which stands at `key`, with kHidden for all that its keys name as secret.
Json HideSecretKeys(Json value, const KeyPath& key);

// The same, and also for a password in a URL, and for any copy of a long secret of `source` or of the environment.
Json HideSecrets(Json value, const KeyPath& key, const Json& source);

// Text that could not be parsed, up to the first name that is secret.
std::string CutAtSecret(const std::string& text);

// `tree`, which grew from `real`, with the value of `shown` wherever that differs from `real`.
Json HideLike(Json tree, const Json& real, const Json& shown);

// A config travels to the job's processes with its secrets hidden, so that they stay so in what those save. The ones at
// or below a key in `needed` travel beside it, under a top-level key that DetachSecrets takes out again.
void AttachSecrets(Json& document, const Json& real, const Json& shown, const std::set<KeyPath>& needed);
Json DetachSecrets(Json& document);
// Puts what was detached back, wherever `tree` still hides it. Throws InputError.
void RestoreSecrets(Json& tree, const Json& detached);

}  // namespace reins::config
