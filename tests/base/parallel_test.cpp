#include "base/parallel.h"

#include <gmock/gmock.h>
#include <sched.h>

#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace reins {
namespace {

using ::testing::Each;
using ::testing::StrEq;
using ::testing::ThrowsMessage;

TEST(Parallel, VisitsEveryIndexOnce) {
  for (const size_t count : {0, 1, 15, 16, 17, 1000}) {
    std::vector<int> visits(count);
    ForEachInParallel(count, [&](size_t i) { ++visits.at(i); });
    EXPECT_THAT(visits, Each(1)) << count;
  }
}

TEST(Parallel, ThrowsTheFailureOfTheLowestIndex) {
  const auto fail_twice = [](size_t i) {
    if (i == 499 || i == 500) throw std::runtime_error(std::to_string(i));
  };
  EXPECT_THAT([&] { ForEachInParallel(1000, fail_twice); }, ThrowsMessage<std::runtime_error>(StrEq("499")));
}

TEST(Parallel, StartsNoThreadWhenConfinedToOneCore) {
  const std::jthread confined([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(UsableCores(), 1);
    std::vector<std::thread::id> threads(1000);
    ForEachInParallel(threads.size(), [&](size_t i) { threads[i] = std::this_thread::get_id(); });
    EXPECT_THAT(threads, Each(std::this_thread::get_id()));
  });
}

}  // namespace
}  // namespace reins
