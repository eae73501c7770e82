#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "proto/store.pb.h"

namespace SQLite {
class Database;
}

namespace reins {

// Everything that a controller must not forget, in one SQLite file. docs/reference/recovery.md has the format. A write
// is on the disk when it returns, unless it says otherwise. Failures throw std::exception. Calls must not overlap.
class JobStore {
 public:
  static constexpr int kFormat = 1;
  static constexpr int64_t kMaxLogLines = 200'000;  // Of a job. The oldest go first.

  // Holds the file until it is destroyed. Throws InputError if another process does, or its format is too new. With no
  // file, the store is in memory.
  explicit JobStore(const std::optional<std::filesystem::path>& file);
  ~JobStore();

  // Sets the job's id.
  void Add(const proto::Submission& submission, proto::StoredJob& job);
  void Update(const proto::StoredJob& job);
  // A power cut may undo this, but nothing before it.
  void UpdateLazily(const proto::StoredJob& job, const std::vector<std::string>& log, double now);

  std::optional<uint64_t> FindByKey(const std::string& key);
  std::optional<proto::StoredJob> Find(uint64_t id);
  proto::Submission SubmissionOf(uint64_t id);
  std::vector<proto::StoredJob> Unended();
  // Newest first.
  std::vector<proto::StoredJob> Before(uint64_t id, int limit);
  std::map<proto::Job::State, int64_t> CountByState();

  // Sets the lines, about a megabyte at most, and the last number.
  void ReadLog(uint64_t id, int64_t after, proto::FollowReply& reply);
  int64_t LastLogLine(uint64_t id);

  void PutNode(const proto::StoredNode& node);
  void RemoveNode(const std::string& name);
  std::vector<proto::StoredNode> Nodes();
  void SetDrained(const std::string& name, bool drained);
  std::set<std::string> Drained();

 private:
  void Open(const std::string& name);

  std::unique_ptr<SQLite::Database> database_;
};

}  // namespace reins
