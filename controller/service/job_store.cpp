#include "controller/service/job_store.h"

#include <SQLiteCpp/SQLiteCpp.h>
#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <unistd.h>

#include "base/error.h"

namespace reins {
namespace {

constexpr size_t kLogReplyBytes = 1 << 20;

constexpr const char* kTables = R"(
  CREATE TABLE jobs (id INTEGER PRIMARY KEY AUTOINCREMENT, state INTEGER NOT NULL, record BLOB NOT NULL);
  CREATE INDEX jobs_by_state ON jobs (state);
  CREATE TABLE submissions (job INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, record BLOB NOT NULL);
  CREATE TABLE log (job INTEGER, number INTEGER, time REAL NOT NULL, text BLOB NOT NULL, PRIMARY KEY (job, number));
  CREATE TABLE nodes (name TEXT PRIMARY KEY, record BLOB NOT NULL);
  CREATE TABLE drained (name TEXT PRIMARY KEY);
)";

// Bytes that need not be text.
struct Blob {
  std::string bytes;
};

class Query : public SQLite::Statement {
 public:
  template <typename... Values>
  Query(const SQLite::Database& database, const char* sql, const Values&... values) : Statement(database, sql) {
    [[maybe_unused]] int index = 0;
    (Bind(++index, values), ...);
  }

  template <typename Message>
  Message Record() {
    Message message;
    if (!message.ParseFromString(getColumn(0).getString())) throw Error("a record of the job store is damaged");
    return message;
  }

  template <typename Message>
  std::vector<Message> Records() {
    std::vector<Message> messages;
    while (executeStep()) messages.push_back(Record<Message>());
    return messages;
  }

 private:
  void Bind(int index, const Blob& blob) { bind(index, blob.bytes.data(), static_cast<int>(blob.bytes.size())); }
  void Bind(int index, const google::protobuf::MessageLite& message) { Bind(index, Blob{message.SerializeAsString()}); }
  void Bind(int index, const std::string& text) { bind(index, text); }
  void Bind(int index, double number) { bind(index, number); }
  template <typename Whole>
    requires std::is_integral_v<Whole> || std::is_enum_v<Whole>
  void Bind(int index, Whole number) {
    bind(index, static_cast<int64_t>(number));
  }
};

}  // namespace

JobStore::JobStore(const std::optional<std::filesystem::path>& file) {
  // It holds secrets. SQLite gives its log the same mode.
  if (file && !exists(*file)) close(open(file->c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  const std::string name = file ? absolute(*file).string() : ":memory:";
  try {
    Open(name);
  } catch (const SQLite::Exception& error) {
    if (error.getErrorCode() != SQLITE_BUSY) {
      throw InputError(absl::StrCat("cannot open the job store ", name, ": ", error.what()));
    }
    throw InputError(name + " is in use by another controller; stop that one first, or choose another --state-dir");
  }
}

JobStore::~JobStore() = default;

void JobStore::Open(const std::string& name) {
  database_ = std::make_unique<SQLite::Database>(name, SQLite::OPEN_READWRITE);
  // Held exclusively, a write-ahead log needs no shared memory, and so works on a network file system.
  database_->exec("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
  SQLite::Transaction transaction(*database_, SQLite::TransactionBehavior::EXCLUSIVE);
  const int format = database_->execAndGet("PRAGMA user_version").getInt();
  if (format > kFormat) {
    throw InputError(absl::StrCat(name, " has format ", format, ", and this Reins reads up to ", kFormat,
                                  "; start the newer Reins that wrote it"));
  }
  if (format == 0) database_->exec(absl::StrCat(kTables, "PRAGMA user_version = ", kFormat));
  transaction.commit();
}

void JobStore::Add(const proto::Submission& submission, proto::StoredJob& job) {
  SQLite::Transaction transaction(*database_);
  database_->exec("INSERT INTO jobs (state, record) VALUES (0, '')");
  job.mutable_job()->set_id(database_->getLastInsertRowid());
  Update(job);
  Query(*database_, "INSERT INTO submissions VALUES (?, ?, ?)", job.job().id(), Blob{submission.key()}, submission)
      .exec();
  transaction.commit();
}

void JobStore::Update(const proto::StoredJob& job) {
  Query(*database_, "UPDATE jobs SET state = ?, record = ? WHERE id = ?", job.job().state(), job, job.job().id())
      .exec();
}

void JobStore::UpdateLazily(const proto::StoredJob& job, const std::vector<std::string>& log, double now) {
  database_->exec("PRAGMA synchronous = NORMAL");
  const absl::Cleanup restore = [&] { database_->tryExec("PRAGMA synchronous = FULL"); };
  SQLite::Transaction transaction(*database_);
  Update(job);
  const uint64_t id = job.job().id();
  int64_t number = LastLogLine(id);
  for (const std::string& line : log) {
    Query(*database_, "INSERT INTO log VALUES (?, ?, ?, ?)", id, ++number, now, Blob{line}).exec();
  }
  Query(*database_, "DELETE FROM log WHERE job = ? AND number <= ?", id, number - kMaxLogLines).exec();
  transaction.commit();
}

std::optional<uint64_t> JobStore::FindByKey(const std::string& key) {
  Query query(*database_, "SELECT job FROM submissions WHERE key = ?", Blob{key});
  if (!query.executeStep()) return std::nullopt;
  return query.getColumn(0).getInt64();
}

std::optional<proto::StoredJob> JobStore::Find(uint64_t id) {
  Query query(*database_, "SELECT record FROM jobs WHERE id = ?", id);
  if (!query.executeStep()) return std::nullopt;
  return query.Record<proto::StoredJob>();
}

proto::Submission JobStore::SubmissionOf(uint64_t id) {
  return Query(*database_, "SELECT record FROM submissions WHERE job = ?", id).Records<proto::Submission>().at(0);
}

std::vector<proto::StoredJob> JobStore::Unended() {
  return Query(*database_, "SELECT record FROM jobs WHERE state IN (?, ?)", proto::Job::QUEUED, proto::Job::RUNNING)
      .Records<proto::StoredJob>();
}

std::vector<proto::StoredJob> JobStore::Before(uint64_t id, int limit) {
  return Query(*database_, "SELECT record FROM jobs WHERE id < ? ORDER BY id DESC LIMIT ?", id, limit)
      .Records<proto::StoredJob>();
}

std::map<proto::Job::State, int64_t> JobStore::CountByState() {
  std::map<proto::Job::State, int64_t> counts;
  for (Query query(*database_, "SELECT state, count(*) FROM jobs GROUP BY state"); query.executeStep();) {
    counts[static_cast<proto::Job::State>(query.getColumn(0).getInt())] = query.getColumn(1).getInt64();
  }
  return counts;
}

void JobStore::ReadLog(uint64_t id, int64_t after, proto::FollowReply& reply) {
  Query query(*database_, "SELECT number, time, text FROM log WHERE job = ? AND number > ? ORDER BY number", id, after);
  for (size_t bytes = 0; bytes < kLogReplyBytes && query.executeStep();) {
    proto::LogLine& line = *reply.add_lines();
    line.set_number(query.getColumn(0).getInt64());
    line.set_time(query.getColumn(1).getDouble());
    line.set_text(query.getColumn(2).getString());
    bytes += line.ByteSizeLong();
  }
  reply.set_last_number(LastLogLine(id));
}

int64_t JobStore::LastLogLine(uint64_t id) {
  Query query(*database_, "SELECT max(number) FROM log WHERE job = ?", id);
  query.executeStep();
  return query.getColumn(0).getInt64();
}

void JobStore::PutNode(const proto::StoredNode& node) {
  Query(*database_, "REPLACE INTO nodes VALUES (?, ?)", node.node().name(), node).exec();
}

void JobStore::RemoveNode(const std::string& name) {
  Query(*database_, "DELETE FROM nodes WHERE name = ?", name).exec();
}

std::vector<proto::StoredNode> JobStore::Nodes() {
  return Query(*database_, "SELECT record FROM nodes").Records<proto::StoredNode>();
}

void JobStore::SetDrained(const std::string& name, bool drained) {
  Query(*database_, drained ? "REPLACE INTO drained VALUES (?)" : "DELETE FROM drained WHERE name = ?", name).exec();
}

std::set<std::string> JobStore::Drained() {
  std::set<std::string> names;
  for (Query query(*database_, "SELECT name FROM drained"); query.executeStep();) {
    names.insert(query.getColumn(0).getString());
  }
  return names;
}

}  // namespace reins
