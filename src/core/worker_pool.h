#ifndef BERTH_CORE_WORKER_POOL_H_
#define BERTH_CORE_WORKER_POOL_H_

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"

namespace berth::internal {

using Task = absl::AnyInvocable<void()>;

// Runs blocking work, which an actor must not do on its own thread.
class TaskRunner {
 public:
  virtual ~TaskRunner() = default;
  // Thread-safe. Tasks start in the order posted.
  virtual void Post(Task task) = 0;
  // Queues `task` ahead of all tasks that have not started.
  virtual void PostFirst(Task task) = 0;
  // Starts a thread unless one is running, so that Post will not run a task on
  // the posting thread. Returns false if no thread can be started.
  virtual bool Prepare() { return true; }
};

// A TaskRunner with the controls that only its owner needs.
class Workers : public TaskRunner {
 public:
  // Finishes the posted tasks and joins the threads. Must not be called from a
  // task. Tasks posted afterwards run on the thread that posts them.
  virtual void Stop() = 0;
  virtual bool OwnsThisThread() const = 0;
  // Tasks posted and not yet finished.
  virtual size_t backlog() const = 0;
};

// Threads that start when first needed and sleep when idle. The queue has no
// limit, because callers limit their own work in flight.
class WorkerPool final : public Workers {
 public:
  // `name` is a literal of at most 15 characters, shown by top and debuggers.
  WorkerPool(const char* name, size_t max_threads)
      : name_(name), max_threads_(max_threads) {}
  ~WorkerPool() override { Stop(); }

  // Both methods run `task` inline if the pool has stopped or has no thread.
  void Post(Task task) override { Add(std::move(task), /*first=*/false); }
  void PostFirst(Task task) override { Add(std::move(task), /*first=*/true); }

  // Like Post, but drops `task` and returns false instead of running it inline.
  bool TryPost(Task task) { return TryAdd(task, /*first=*/false); }

  bool Prepare() override;
  void Stop() override;
  bool OwnsThisThread() const override;
  size_t backlog() const override {
    return backlog_.load(std::memory_order_relaxed);
  }

 private:
  void Add(Task task, bool first) {
    if (!TryAdd(task, first)) task();
  }
  bool TryAdd(Task& task, bool first);
  bool EnsureThread();
  void Work();

  const char* const name_;
  const size_t max_threads_;
  std::atomic<size_t> backlog_ = 0;

  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<Task> tasks_;
  std::vector<std::thread> threads_;
  size_t running_threads_ = 0;
  bool stopping_ = false;
};

// `name` has at most 15 characters.
void NameThisThread(const char* name);

}  // namespace berth::internal

#endif  // BERTH_CORE_WORKER_POOL_H_
