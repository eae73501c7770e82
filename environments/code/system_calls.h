#pragma once

#include <string>

namespace reins {

// A seccomp program, as bubblewrap reads it, that allows only what one thread needs to compute and to use its own
// files. Namespaces alone would not bound processes or memory: root is exempt from the limit on processes, and sockets,
// pipes and shared memory count against no limit of a process.
std::string SystemCallFilter();

}  // namespace reins
