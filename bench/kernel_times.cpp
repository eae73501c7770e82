// Prints where a program's GPU time went, by kernel, when it exits:
//
//   CUDA_INJECTION64_PATH=$PWD/build/bench/libkernel_times.so build/bin/reins bench configs/bench/short.yaml
//
// Kernels may start before the one ahead of them ends, so each is charged only the time by which it ends later.
// Kernels in graphs, which is to say decode steps, are listed apart. The table is appended to kernel_times.txt.

#include <absl/strings/str_format.h>
#include <c10/util/Type.h>
#include <cupti.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace {

constexpr size_t kBufferBytes = size_t{32} << 20U;
constexpr uint64_t kLongGapNanoseconds = 20'000;

struct Launch {
  uint64_t start, end;
  const char* name;  // CUPTI keeps one copy of each.
  bool in_graph;
};

struct Total {
  uint64_t nanoseconds = 0;
  int64_t count = 0;
};

struct Trace {
  std::mutex mutex;
  std::vector<Launch> launches;
};

Trace& TheTrace() {
  static auto* const trace = new Trace;
  return *trace;
}

void GiveBuffer(uint8_t** buffer, size_t* size, size_t* max_records) {
  *buffer = new uint8_t[kBufferBytes];
  *size = kBufferBytes;
  *max_records = 0;
}

void TakeBuffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*size*/, size_t filled) {
  const std::lock_guard lock(TheTrace().mutex);
  for (CUpti_Activity* record = nullptr; cuptiActivityGetNextRecord(buffer, filled, &record) == CUPTI_SUCCESS;) {
    const auto* kernel = reinterpret_cast<const CUpti_ActivityKernel10*>(record);
    TheTrace().launches.push_back({kernel->start, kernel->end, kernel->name, kernel->graphId != 0});
  }
  delete[] buffer;
}

void Report() {
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  std::vector<Launch>& launches = TheTrace().launches;
  std::ranges::sort(launches, {}, &Launch::end);

  std::map<std::pair<bool, const char*>, Total> totals;
  const auto charge = [&](bool in_graph, const char* name, uint64_t nanoseconds) {
    Total& total = totals[{in_graph, name}];
    total.nanoseconds += nanoseconds;
    ++total.count;
  };
  for (size_t i = 1; i < launches.size(); ++i) {
    const Launch& launch = launches[i];
    const uint64_t start = std::max(launch.start, launches[i - 1].end);
    const uint64_t gap = start - launches[i - 1].end;
    if (gap > 0) charge(launch.in_graph, gap > kLongGapNanoseconds ? "(idle)" : "(launch gaps)", gap);
    charge(launch.in_graph, launch.name, launch.end - start);
  }

  std::vector<std::pair<std::pair<bool, const char*>, Total>> rows(totals.begin(), totals.end());
  std::ranges::sort(rows, std::greater(),
                    [](const auto& row) { return std::pair(row.first.first, row.second.nanoseconds); });
  std::ofstream file("kernel_times.txt", std::ios::app);
  for (const auto& [key, total] : rows) {
    const auto nanoseconds = static_cast<double>(total.nanoseconds);
    file << absl::StrFormat("%-5s %9.1f ms %8d x %8.1f us  %.130s\n", key.first ? "graph" : "eager", nanoseconds / 1e6,
                            total.count, nanoseconds / 1e3 / static_cast<double>(total.count),
                            c10::demangle(key.second));
  }
}

}  // namespace

// The CUDA driver calls this when it starts.
extern "C" int InitializeInjection() {
  const bool started = cuptiActivityRegisterCallbacks(GiveBuffer, TakeBuffer) == CUPTI_SUCCESS &&
                       cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) == CUPTI_SUCCESS;
  return started && std::atexit(Report) == 0 ? 1 : 0;
}
