#include "algorithms/logs/tensorboard.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <bit>

#include "base/clock.h"
#include "base/disk.h"
#include "proto/tensorboard.pb.h"

namespace reins {
namespace {

static_assert(std::endian::native == std::endian::little, "records are little-endian");

// A step's few kilobytes are not worth a table.
uint32_t MaskedCrc32c(std::string_view bytes) {
  uint32_t crc = ~uint32_t{0};
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82F63B78);
  }
  return std::rotr(~crc, 15) + 0xA282EAD8;
}

template <typename Integer>
std::string BytesOf(Integer value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

proto::TensorBoardEvent EventOfNow() {
  proto::TensorBoardEvent event;
  event.set_wall_time(Seconds(std::chrono::system_clock::now().time_since_epoch()).count());
  return event;
}

}  // namespace

TensorBoardLog::TensorBoardLog(const std::filesystem::path& folder) {
  proto::TensorBoardEvent event = EventOfNow();
  event.set_file_version("brain.Event:2");
  // TensorBoard reads the files that have "tfevents" in their names, in the order of those names.
  path_ = folder / absl::StrCat("events.out.tfevents.", static_cast<int64_t>(event.wall_time()), ".reins.", getpid());
  std::error_code reported_by_write;
  std::filesystem::create_directories(folder, reported_by_write);
  file_.open(path_, std::ios::binary | std::ios::app);
  Write(event.SerializeAsString());
}

void TensorBoardLog::Add(int64_t step, const Metrics& metrics) {
  proto::TensorBoardEvent event = EventOfNow();
  event.set_step(step);
  for (const auto& [name, value] : metrics) {
    proto::TensorBoardEvent::Scalar& scalar = *event.mutable_summary()->add_scalars();
    scalar.set_tag(name);
    scalar.set_value(static_cast<float>(value));
  }
  Write(event.SerializeAsString());
}

// One TFRecord: the length and the event, each followed by its checksum.
void TensorBoardLog::Write(const std::string& event) {
  const std::string length = BytesOf<uint64_t>(event.size());
  const std::string record = absl::StrCat(length, BytesOf(MaskedCrc32c(length)), event, BytesOf(MaskedCrc32c(event)));
  if (!(file_ << record << std::flush)) throw WriteError(path_, errno);
}

}  // namespace reins
