#include "service/shutdown_thread.h"

#include <utility>

#include "core/thread.h"

namespace berth::internal {

// This can run on `thread_` itself, which cannot be joined then.
ShutdownThread::~ShutdownThread() {
  if (!thread_.joinable()) return;
  thread_.get_id() == std::this_thread::get_id() ? thread_.detach()
                                                 : thread_.join();
}

bool ShutdownThread::Start(Task stop) {
  const std::lock_guard lock(mutex_);
  if (started_) return true;
  thread_ = StartThread([this, stop = std::move(stop)]() mutable {
    NameThisThread("berth-stop");
    stop();
    const std::lock_guard done_lock(mutex_);
    done_ = true;
    ended_.notify_all();
  });
  started_ = thread_.joinable();
  return started_;
}

bool ShutdownThread::WaitUntil(Instant deadline) {
  std::unique_lock lock(mutex_);
  if (!ended_.wait_until(lock, deadline, [this] { return done_; }))
    return false;
  if (thread_.joinable()) thread_.join();
  return true;
}

}  // namespace berth::internal
