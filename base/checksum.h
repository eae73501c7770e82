#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace reins {

// XXH3 of 64 bits, in hex, as `xxhsum -H3` gives it. It finds accidents, and is no defence against forgery.
class Checksum {
 public:
  Checksum();
  ~Checksum();
  Checksum(const Checksum&) = delete;
  Checksum& operator=(const Checksum&) = delete;

  void Add(std::string_view bytes);
  std::string Hex() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

std::string ChecksumOf(std::string_view bytes);

}  // namespace reins
