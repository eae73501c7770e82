// RunJudge.

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "base/parallel.h"
#include "environments/environment.h"

namespace reins {
namespace {

// One set of threads for all of a process's judges.
class JudgePool {
 public:
  struct Task {
    const Judge* judge = nullptr;
    Conversation conversation;
    Environment::Answer answer;
  };

  static std::shared_ptr<JudgePool> Shared() {
    static std::mutex mutex;
    static std::weak_ptr<JudgePool> shared;
    const std::lock_guard lock(mutex);
    std::shared_ptr<JudgePool> pool = shared.lock();
    if (!pool) shared = pool = std::make_shared<JudgePool>();
    return pool;
  }

  JudgePool() {
    for (size_t left = ParallelThreads(); left > 0; --left) threads_.emplace_back([this] { Work(); });
  }

  ~JudgePool() {
    const std::lock_guard lock(mutex_);
    closing_ = true;
    added_.notify_all();
  }

  void Add(Task task) {
    {
      const std::lock_guard lock(mutex_);
      tasks_.push_back(std::move(task));
    }
    added_.notify_one();
  }

  // Once it returns, no thread uses the judge or its answers.
  void Drop(const Judge* judge) {
    std::unique_lock lock(mutex_);
    finished_.wait(lock, [&] {
      std::erase_if(tasks_, [&](const Task& task) { return task.judge == judge; });
      return std::ranges::count(running_, judge) == 0;
    });
  }

 private:
  static void Run(const Task& task) {
    Feedback feedback;
    try {
      feedback = task.judge->Grade(task.conversation);
    } catch (const std::exception& error) {
      feedback.failure = error.what();
    }
    task.answer(std::move(feedback));
  }

  void Work() {
    std::unique_lock lock(mutex_);
    while (true) {
      added_.wait(lock, [&] { return closing_ || !tasks_.empty(); });
      if (closing_) return;
      Task task = std::move(tasks_.front());
      tasks_.pop_front();
      const Judge* judge = running_.emplace_back(task.judge);
      lock.unlock();
      Run(std::exchange(task, {}));  // Its answer must be gone before Drop returns.
      lock.lock();
      running_.erase(std::ranges::find(running_, judge));
      finished_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable added_;
  std::condition_variable finished_;
  std::deque<Task> tasks_;
  std::vector<const Judge*> running_;
  bool closing_ = false;
  std::vector<std::jthread> threads_;
};

class JudgedEnvironment final : public Environment {
 public:
  explicit JudgedEnvironment(std::unique_ptr<const Judge> judge) : judge_(std::move(judge)) {}
  ~JudgedEnvironment() override { pool_->Drop(judge_.get()); }

  void Step(Conversation conversation, Answer answer) override {
    pool_->Add({judge_.get(), std::move(conversation), std::move(answer)});
  }

  bool MayContinue() const override { return judge_->MayContinue(); }
  std::vector<std::string> StopStrings() const override { return judge_->StopStrings(); }
  std::optional<std::string> ReviewTruths(std::span<const std::string> truths) const override {
    return judge_->ReviewTruths(truths);
  }

 private:
  const std::unique_ptr<const Judge> judge_;
  const std::shared_ptr<JudgePool> pool_ = JudgePool::Shared();
};

}  // namespace

std::unique_ptr<Environment> RunJudge(std::unique_ptr<const Judge> judge) {
  return std::make_unique<JudgedEnvironment>(std::move(judge));
}

}  // namespace reins
