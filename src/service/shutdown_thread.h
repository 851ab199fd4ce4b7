#ifndef BERTH_SERVICE_SHUTDOWN_THREAD_H_
#define BERTH_SERVICE_SHUTDOWN_THREAD_H_

#include <condition_variable>
#include <mutex>
#include <thread>

#include "core/clock.h"
#include "core/worker_pool.h"

namespace berth::internal {

// Runs a service's stop, once, on a thread of its own, so that callers can give
// up waiting for it. Thread-safe.
class ShutdownThread {
 public:
  ShutdownThread() = default;
  ShutdownThread(const ShutdownThread&) = delete;
  ShutdownThread& operator=(const ShutdownThread&) = delete;
  ~ShutdownThread();

  // Does nothing if it has started before. `stop` keeps the stopper alive.
  // False if there is no thread to be had.
  bool Start(Task stop);

  // Returns whether the stop has ended, and its thread too.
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
