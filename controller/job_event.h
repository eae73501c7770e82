#pragma once

#include <cstdint>
#include <string>

namespace reins {

// What a running job tells those who watch it.
struct JobEvent {
  enum Kind : uint8_t {
    kProgress,    // `text` is a line for people.
    kDevice,      // The model is loaded, on the device that `text` names.
    kFirstToken,  // The first decode step has returned.
  };

  Kind kind = kProgress;
  std::string text;
};

}  // namespace reins
