#include "data/sets/file_rows.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <deque>
#include <future>

#include "base/error.h"
#include "base/logging.h"
#include "base/parallel.h"
#include "base/pulse.h"
#include "data/files/locations.h"
#include "data/sets/preference_rows.h"
#include "data/sets/published_rows.h"
#include "data/sets/response_rows.h"
#include "spec/config/dataset_names.h"

namespace reins {
namespace {

using enum DatasetKind;

struct Layout {
  DatasetKind kind;
  void (*read)(const RowReader& reader, std::vector<NewRow>& rows);  // Adds none, one or several.
  const char* fields = "";                                           // Those that no key names, separated by commas.
};

template <NewRow (*Read)(const RowReader&)>
void One(const RowReader& reader, std::vector<NewRow>& rows) {
  rows.push_back(Read(reader));
}

constexpr std::array kLayouts{
    Layout{kResponse, One<ReadResponseRow>},
    Layout{kGsm8k, One<ReadGsm8kRow>},
    Layout{kOpenAi, One<ReadOpenAiRow>},
    Layout{kBinaryPreference, One<ReadBinaryPair>},
    Layout{kPreference, One<ReadRankedPair>, "context,completions"},
    Layout{kNuminaMath, ReadNuminaMathRow, "question_type,problem_is_valid,solution_is_valid"},
    Layout{kSquad, One<ReadSquadRow>, "context"},
    Layout{kOpenAssistant, ReadMessageTree, "prompt"},
    Layout{kHelpSteer3, One<ReadHelpSteer3Row>, "context,response1,response2,overall_preference"},
    Layout{kClevr, One<ReadClevrRow>},
    Layout{kGeometry3k, One<ReadGeometry3kRow>},
    Layout{kRefCoco, One<ReadRefCocoRow>, "captions,bbox,image_path,split"},
    Layout{kMmlu, One<ReadMmluRow>, "A,B,C,D"},
    Layout{kMmluPro, One<ReadMmluProRow>, "options"},
    Layout{kGpqa, One<ReadGpqaRow>, "Incorrect Answer 1,Incorrect Answer 2,Incorrect Answer 3"},
};

std::vector<std::string> NamedFields(const RowRules& rules) {
  const DatasetConfig& entry = rules.entry;
  if (entry.kind == kOpenAi) return {entry.chat_key, entry.system_key.value_or(entry.chat_key)};
  if (entry.kind == kBinaryPreference) return {entry.prompt_key, entry.chosen_key, entry.rejected_key};
  return ResponseFields(rules);
}

WantedFields FieldsToRead(const RowRules& rules, const Layout& layout) {
  const DatasetConfig& entry = rules.entry;
  WantedFields wanted{.names = absl::StrSplit(layout.fields, ',', absl::SkipEmpty()),
                      .all_others = !rules.needs_answer};
  std::vector<std::string> keys = NamedFields(rules);
  std::ranges::copy(ImageFields(entry), std::back_inserter(keys));
  if (entry.tool_key) keys.push_back(*entry.tool_key);
  for (const std::string& key : keys) {
    for (const std::string& name : {key, key.substr(0, key.find('.'))}) {
      if (std::ranges::count(wanted.names, name) == 0) wanted.names.push_back(name);
    }
  }
  if (rules.use == RowUse::kGrading && !config::IsMultipleChoice(entry.kind)) wanted.graded = AnswerFields(rules);
  return wanted;
}

struct Tally {
  int64_t answered = 0;
  int64_t skipped = 0;
  std::string first_skipped;
};

class Scan {
 public:
  explicit Scan(const RowRules& rules)
      : rules_(rules), layout_(*std::ranges::find(kLayouts, rules.entry.kind, &Layout::kind)) {}

  void ReadFile(const DataFile& file, RowSource source) {
    const size_t threads = ParallelThreads();
    source.name = file.path;
    const auto shared = std::make_shared<const RowSource>(std::move(source));
    const auto records = AfterEarlierFaults([&] { return OpenRecords(file, FieldsToRead(rules_, layout_)); });
    while (RecordBatch batch = AfterEarlierFaults([&] { return records->Next(); })) {
      Collect(threads);
      running_.push_back(std::async(std::launch::async, &Scan::Check, this, std::move(batch), shared));
    }
  }

  std::shared_ptr<const RowTable> Finish(const std::string& name) {
    Collect(0);
    const DatasetConfig& entry = rules_.entry;
    // So many are a sign of a wrong key, not of a few bad rows.
    if (tally_.skipped > rows_->size()) throw InputError(tally_.first_skipped);
    if (rows_->size() == 0) throw InputError(name + " has no rows");
    if (!rules_.needs_answer && tally_.answered == 0 && entry.output_key != DatasetConfig().output_key) {
      throw ConfigError(entry.key + ".output_key",
                        absl::StrCat("no row of ", name, " has an answer under \"", entry.output_key,
                                     "\"; name the right field, or set this to null"));
    }
    if (tally_.skipped > 0) {
      LogWarning(absl::StrCat(entry.key, ": skipped ", tally_.skipped, " bad ", tally_.skipped == 1 ? "row" : "rows",
                              ", and kept ", rows_->size(), ". The first: ", tally_.first_skipped));
    }
    return rows_;
  }

 private:
  struct Checked {
    StoredRows::Block block;
    Tally tally;
  };

  Checked Check(const RecordBatch& batch, const std::shared_ptr<const RowSource>& source) const {
    Checked checked{StoredRows::Block(source)};
    std::vector<NewRow> rows;
    batch([&](const Json& record, std::string_view text, int64_t line) {
      rows.clear();
      try {
        layout_.read(RowReader(rules_, source->name, record, text, line), rows);
      } catch (const InputError& error) {
        if (!rules_.entry.source->skip_bad_rows) throw;
        if (checked.tally.skipped++ == 0) checked.tally.first_skipped = error.what();
        return;
      }
      for (const NewRow& row : rows) {
        rows_->Add(row, checked.block);
        checked.tally.answered += row.ground_truth.empty() ? 0 : 1;
        if (!row.images.empty()) Pulse();  // Each may be a file on a slow disk.
      }
    });
    rows_->Write(checked.block);
    return checked;
  }

  void Collect(size_t left_running) {
    while (running_.size() > left_running) {
      std::future<Checked> oldest = std::move(running_.front());
      running_.pop_front();
      const Checked checked = oldest.get();
      rows_->Append(checked.block);
      if (tally_.skipped == 0) tally_.first_skipped = checked.tally.first_skipped;
      tally_.skipped += checked.tally.skipped;
      tally_.answered += checked.tally.answered;
      Pulse();
    }
  }

  template <typename Work>
  std::invoke_result_t<Work> AfterEarlierFaults(const Work& work) {
    try {
      return work();
    } catch (const InputError&) {
      Collect(0);
      throw;
    }
  }

  const RowRules& rules_;
  const Layout& layout_;
  std::shared_ptr<StoredRows> rows_ = std::make_shared<StoredRows>();
  Tally tally_;
  std::deque<std::future<Checked>> running_;  // Last, so that its threads end before what they use.
};

}  // namespace

std::shared_ptr<const RowTable> ReadFileRows(const RowRules& rules, const RowSource& source) {
  const std::vector<DataFile> files = LocateFiles(*rules.entry.source);
  Scan scan(rules);
  for (const DataFile& file : files) scan.ReadFile(file, source);
  return scan.Finish(files.size() == 1 ? files.front().path.string() : rules.entry.source->key);
}

}  // namespace reins
