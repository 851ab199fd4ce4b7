#include "core/worker_pool.h"

#include <pthread.h>

#include "core/thread.h"

namespace berth::internal {
namespace {

thread_local const WorkerPool* this_threads_pool = nullptr;

}  // namespace

bool WorkerPool::TryAdd(Task& task, bool first) {
  const std::lock_guard lock(mutex_);
  if (!EnsureThread()) return false;
  ++backlog_;
  tasks_.insert(first ? tasks_.begin() : tasks_.end(), std::move(task));
  // Notify under the lock, as the pool may be destroyed once the task has run.
  posted_.notify_one();
  return true;
}

bool WorkerPool::Prepare() {
  const std::lock_guard lock(mutex_);
  return running_threads_ > 0 || EnsureThread();
}

void WorkerPool::Stop() {
  std::vector<std::thread> threads;
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    threads.swap(threads_);
  }
  posted_.notify_all();
  for (std::thread& thread : threads) thread.join();
}

bool WorkerPool::OwnsThisThread() const { return this_threads_pool == this; }

bool WorkerPool::EnsureThread() {
  if (!stopping_ && running_threads_ <= backlog_ &&
      running_threads_ < max_threads_) {
    // If no new thread can be started, the existing ones take the work.
    if (std::thread thread = StartThread([this] { Work(); });
        thread.joinable()) {
      threads_.push_back(std::move(thread));
      ++running_threads_;
    }
  }
  return running_threads_ > 0;
}

void WorkerPool::Work() {
  NameThisThread(name_);
  this_threads_pool = this;
  std::unique_lock lock(mutex_);
  while (true) {
    posted_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
    if (tasks_.empty()) break;
    Task task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
    task = nullptr;  // Unlocked, as a capture's destructor may call Post.
    --backlog_;
    lock.lock();
  }
  --running_threads_;
}

void NameThisThread(const char* name) {
  pthread_setname_np(pthread_self(), name);
}

}  // namespace berth::internal
