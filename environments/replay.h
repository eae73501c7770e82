#pragma once

// Grades conversations that are already written, for `reins grade`.

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "base/json.h"
#include "environments/environment.h"

namespace reins {

struct Recording {
  Conversation whole;              // With every reply and observation.
  std::vector<size_t> token_ends;  // Where each reply ends in whole.token_ids, if that is known.
  std::string env_name;            // Empty unless it was logged.
};

// From a logged sample, or any record with a `response`. Throws InputError, which names the field.
Recording ReadRecording(const Json& record);

// Puts each reply of a recording to an environment in turn, as a rollout did, until that ends the conversation. The
// observations are the recording's own. It works on many recordings at once, in bounded memory.
class Replay {
 public:
  // Gets the turns' rewards and parts added up, the last extracted answer, and any failure.
  using Report = std::function<void(const Feedback&)>;

  // Reports are made inside these two calls, in the order of the recordings. An environment must live until Finish.
  void Add(Environment& environment, Recording recording, Report report);
  void Finish() { Await(0); }

 private:
  struct Sample {
    Environment* environment = nullptr;
    Recording recording;
    Report report;
    size_t next_message = 0;
    Feedback total;
    bool finished = false;
  };

  // Shared, since an environment may answer after an error has ended the replay.
  struct Inbox {
    std::mutex mutex;
    std::condition_variable filled;
    std::vector<std::pair<Sample*, Feedback>> answers;
  };

  void NextTurn(Sample& sample);
  void Take(Sample& sample, Feedback feedback);
  void Await(size_t most_left);

  std::deque<Sample> samples_;
  uint64_t added_ = 0;
  const std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
};

}  // namespace reins
