#pragma once

#include <cstddef>

namespace reins::jinja {

// Work is counted in bytes handled, so that neither many small steps nor a few huge ones run for long.
inline constexpr size_t kMaxWork = size_t{1} << 30U;
inline constexpr size_t kWorkOfStep = 64;
inline constexpr size_t kWorkOfItem = 16;      // To pass over or compare one item of a list or dict.
inline constexpr size_t kWorkOfCharacter = 8;  // For each byte of text that is taken apart into characters.

// Bounds the time, memory and depth of the rendering that this thread runs while the meter lives. The operations on
// values count their own cost, so that no filter or method can hide a loop. Outside a rendering they count nothing.
// Past a limit, these throw TemplateError.
class Meter {
 public:
  explicit Meter(size_t max_work);
  ~Meter();
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;

  static void Spend(size_t work);

  // Memory in use. Must not outlive the meter that was running when it grew.
  class Memory {
   public:
    Memory() = default;
    ~Memory();
    Memory(const Memory&) = delete;
    Memory& operator=(const Memory&) = delete;

    void Grow(size_t bytes);  // Which is work, too.

   private:
    Meter* meter_ = nullptr;
    size_t bytes_ = 0;
  };

  // One step, and one level of recursion while it lives.
  class Step {
   public:
    Step();
    ~Step();
    Step(const Step&) = delete;
    Step& operator=(const Step&) = delete;
  };

 private:
  size_t work_left_;
  size_t bytes_ = 0;
  int depth_ = 0;
};

}  // namespace reins::jinja
