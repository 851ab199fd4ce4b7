#ifndef BERTH_SERVICE_SHUTDOWN_THREAD_H_
#define BERTH_SERVICE_SHUTDOWN_THREAD_H_

#include <condition_variable>
#include <mutex>
#include <thread>

#include "core/clock.h"
#include "core/worker_pool.h"

namespace berth::internal {

// Stops a service on a separate thread, so that Shutdown can stop waiting at
// its deadline. Thread-safe.
class ShutdownThread {
 public:
  ShutdownThread() = default;
  ShutdownThread(const ShutdownThread&) = delete;
  ShutdownThread& operator=(const ShutdownThread&) = delete;
  ~ShutdownThread();

  // Runs `stop`, which must keep this object alive. Later calls do nothing.
  // Returns false if no thread can be started.
  bool Start(Task stop);

  // Returns whether `stop` has finished by `deadline`. If so, joins the thread.
  bool WaitUntil(Instant deadline);

 private:
  std::mutex mutex_;
  std::condition_variable ended_;
  bool started_ = false;
  bool done_ = false;
  std::thread thread_;
};

}  // namespace berth::internal

#endif  // BERTH_SERVICE_SHUTDOWN_THREAD_H_
