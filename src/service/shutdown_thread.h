#ifndef BERTH_SERVICE_SHUTDOWN_THREAD_H_
#define BERTH_SERVICE_SHUTDOWN_THREAD_H_

#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "core/clock.h"
#include "core/thread.h"
#include "core/worker_pool.h"

namespace berth::internal {

// Stops a service on a separate thread, so that Shutdown can stop waiting at
// its deadline. Thread-safe.
class ShutdownThread {
 public:
  // The destructor can run on `thread_`, which cannot join itself.
  ~ShutdownThread() {
    if (!thread_.joinable()) return;
    thread_.get_id() == std::this_thread::get_id() ? thread_.detach()
                                                   : thread_.join();
  }

  // Runs `stop`, which must keep this object alive. Later calls do nothing.
  // Returns false if no thread can be started.
  bool Start(Task stop) {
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

  // Returns whether `stop` has finished by `deadline`. If so, joins the thread.
  bool WaitUntil(Instant deadline) {
    std::unique_lock lock(mutex_);
    if (!ended_.wait_until(lock, deadline, [this] { return done_; }))
      return false;
    if (thread_.joinable()) thread_.join();
    return true;
  }

 private:
  std::mutex mutex_;
  std::condition_variable ended_;
  bool started_ = false;
  bool done_ = false;
  std::thread thread_;
};

}  // namespace berth::internal

#endif  // BERTH_SERVICE_SHUTDOWN_THREAD_H_
