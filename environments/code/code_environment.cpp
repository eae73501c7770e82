#include "environments/code/code_environment.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <latch>
#include <list>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "base/error.h"
#include "base/pulse.h"
#include "environments/code/sandbox.h"
#include "environments/math/judges.h"

namespace reins {
namespace {

constexpr std::string_view kOpening = "<code>";
constexpr std::string_view kClosing = "</code>";

struct CodeBlock {
  std::string code;
  std::string after;  // The rest of the token that held the stop string, such as a newline.
};

std::optional<CodeBlock> LastBlock(const std::string& reply) {
  const size_t closing = reply.rfind(kClosing);
  const size_t opening = reply.rfind(kOpening, closing);
  if (closing == std::string::npos || opening == std::string::npos) return std::nullopt;
  const size_t begin = opening + kOpening.size();
  return CodeBlock{reply.substr(begin, closing - begin), reply.substr(closing + kClosing.size())};
}

std::string InResultTags(const std::string& output, const CodeBlock& block) {
  if (output.empty()) return "";
  const bool one_line = !absl::StrContains(output, '\n') && !absl::StrContains(block.code, '\n');
  const std::string text =
      one_line ? absl::StrCat("<result>", output, "</result>") : absl::StrCat("\n\n<result>\n", output, "\n</result>");
  return text.substr(text.starts_with(block.after) ? block.after.size() : 0);
}

// A conversation never waits for another to give up its sandbox, since that one may be waiting for it to be answered.
// It takes the place of the one that has been idle longest, whose owner will run its earlier code again.
class CodeEnvironment final : public Environment {
 public:
  explicit CodeEnvironment(SandboxPlan plan)
      : plan_(std::move(plan)),
        grader_(MakeMathJudge(plan_.config.verifier)),
        most_running_(std::min(plan_.config.num_workers, plan_.config.max_sandboxes)),
        most_idle_(plan_.config.max_sandboxes - most_running_),
        most_idle_bytes_((most_running_ * plan_.config.memory_limit_mib) << 20),
        all_ended_(most_running_) {
    for (int64_t i = 0; i < most_running_; ++i) workers_.emplace_back(&CodeEnvironment::Serve, this);
  }

  ~CodeEnvironment() override {
    std::unique_lock lock(mutex_);
    closing_ = true;
    changed_.notify_all();
    lock.unlock();
    for (std::thread& worker : workers_) worker.join();
  }

  void Step(Conversation conversation, Answer answer) override {
    const std::lock_guard lock(mutex_);
    sessions_.try_emplace(conversation.id);
    turns_.push_back({std::move(conversation), std::move(answer)});
    changed_.notify_one();
  }

  void Abandon(uint64_t conversation) override {
    Session ended;  // Outlives the lock, since ending a sandbox waits.
    const std::lock_guard lock(mutex_);
    ended = Take(conversation);
    sessions_.erase(conversation);
  }

  bool MayContinue() const override { return true; }
  std::vector<std::string> StopStrings() const override { return {std::string(kClosing)}; }

  std::optional<std::string> ReviewTruths(std::span<const std::string> truths) const override {
    std::vector<std::string> given;
    std::ranges::remove_copy(truths, std::back_inserter(given), "");
    if (!given.empty()) return grader_->ReviewTruths(given);
    return "The code environment's rows have no answers, so every reward is 0 and nothing is learned from them. Name "
           "the column of answers in output_key to have each final reply graded.";
  }

 private:
  struct Turn {
    Conversation conversation;
    Answer answer;
  };

  struct Session {
    std::vector<std::string> history;  // The code that made its variables and files.
    std::unique_ptr<Sandbox> sandbox;
    int64_t footprint = 0;
  };

  void Serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return closing_ || !turns_.empty(); });
      if (closing_) break;
      const Turn turn = std::move(turns_.front());
      turns_.pop_front();
      Session session = Take(turn.conversation.id);
      lock.unlock();
      Feedback feedback = Play(turn.conversation, session);
      if (feedback.terminated) {
        session = {};
        Abandon(turn.conversation.id);
      } else {
        Park(turn.conversation.id, std::move(session));
      }
      if (!closing_) turn.answer(std::move(feedback));
      lock.lock();
    }
    // A thread's end kills each bubblewrap that it started, which could then not reap its interpreter.
    sessions_.clear();
    idle_.clear();
    lock.unlock();
    all_ended_.arrive_and_wait();
  }

  Feedback Play(const Conversation& conversation, Session& session) const {
    const std::optional<CodeBlock> block = LastBlock(conversation.messages.back().content);
    if (!block) return GradeAnswer(conversation.messages.back().content, conversation);
    Execution execution;
    try {
      execution = Execute(block->code, session);
    } catch (const Error& error) {
      return {.failure = absl::StrCat("the sandbox did not start: ", error.what())};
    }
    std::string& output = execution.output;
    if (output.ends_with('\n')) output.pop_back();
    Feedback feedback{.terminated = false};
    if (plan_.config.terminate_on_evaluation && execution.ending == Execution::Ending::kEvaluated) {
      feedback = GradeAnswer(absl::StrCat("\\boxed{", output.substr(output.rfind('\n') + 1), "}"), conversation);
    }
    feedback.observation = {.messages = {{"environment", InResultTags(output, *block)}}};
    return feedback;
  }

  Feedback GradeAnswer(const std::string& answer, const Conversation& conversation) const {
    if (conversation.ground_truth.empty()) return {};
    return grader_->Grade(
        {.messages = {{"assistant", answer}}, .ground_truth = conversation.ground_truth, .row = conversation.row});
  }

  Execution Execute(const std::string& code, Session& session) const {
    const auto run = [&](const std::string& source) {
      Execution execution = session.sandbox->Run(source);
      Pulse();
      if (execution.ending == Execution::Ending::kLost) session.sandbox.reset();
      return execution;
    };
    if (!session.sandbox) {
      session.sandbox = std::make_unique<Sandbox>(plan_, closing_);
      for (auto earlier = session.history.begin(); session.sandbox && earlier != session.history.end(); ++earlier) {
        run(*earlier);
      }
    }
    if (!session.sandbox) {
      session.history.clear();
      return {.output = "Python was restarted and has lost its variables; this code was not run"};
    }
    Execution execution = run(code);
    if (session.sandbox) {
      session.history.push_back(code);
    } else {
      execution.output += "; this code has had no effect";
    }
    return execution;
  }

  // Needs the lock. The conversation stays in `sessions_`, with nothing.
  Session Take(uint64_t conversation) {
    const auto found = sessions_.find(conversation);
    if (found == sessions_.end()) return {};
    if (found->second.sandbox) {
      idle_.remove(conversation);
      idle_bytes_ -= found->second.footprint;
    }
    return std::exchange(found->second, {});
  }

  void Park(uint64_t conversation, Session session) {
    if (session.sandbox) session.footprint = session.sandbox->Footprint();
    std::vector<std::unique_ptr<Sandbox>> evicted;  // Outlives the lock.
    const std::lock_guard lock(mutex_);
    const auto found = sessions_.find(conversation);
    if (found == sessions_.end()) return;  // It was abandoned meanwhile.
    if (session.sandbox) {
      idle_.push_back(conversation);
      idle_bytes_ += session.footprint;
    }
    found->second = std::move(session);
    for (; std::ssize(idle_) > most_idle_ || idle_bytes_ > most_idle_bytes_; idle_.pop_front()) {
      Session& oldest = sessions_.at(idle_.front());
      idle_bytes_ -= oldest.footprint;
      evicted.push_back(std::move(oldest.sandbox));
    }
  }

  const SandboxPlan plan_;
  const std::unique_ptr<const Judge> grader_;
  const int64_t most_running_;
  const int64_t most_idle_;
  const int64_t most_idle_bytes_;
  std::latch all_ended_;
  std::atomic<bool> closing_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Turn> turns_;
  std::unordered_map<uint64_t, Session> sessions_;  // Of the conversations that are under way.
  std::list<uint64_t> idle_;                        // Those of them that have a sandbox there, oldest first.
  int64_t idle_bytes_ = 0;
  std::vector<std::thread> workers_;
};

SandboxPlan PlanSandboxes(const CodeEnvConfig& config, const std::string& key) {
  try {
    return SandboxPlan(config);
  } catch (const Error& error) {
    throw ConfigError(key + ".interpreter", absl::StrCat(error.what(), "; name a Python 3.9 or later"));
  }
}

}  // namespace

std::unique_ptr<Environment> MakeCodeEnvironment(const CodeEnvConfig& config, const std::string& key) {
  SandboxPlan plan = PlanSandboxes(config, key);
  try {
    const std::atomic<bool> never = false;
    const Sandbox trial(plan, never);
  } catch (const Error& error) {
    throw ConfigError(key, absl::StrCat("the sandbox cannot start on this machine, and the model's code is never run "
                                        "outside one. ",
                                        error.what(),
                                        "\nIt needs bubblewrap 0.7 or later (apt install bubblewrap), and the right to "
                                        "make user namespaces, which Docker and Ubuntu 24.04 withhold by default. "
                                        "docs/reference/environments.md says how to grant it"));
  }
  return std::make_unique<CodeEnvironment>(std::move(plan));
}

}  // namespace reins
