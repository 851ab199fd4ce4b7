#ifndef BERTH_CORE_THREAD_H_
#define BERTH_CORE_THREAD_H_

#include <csignal>
#include <thread>

#include "core/worker_pool.h"

namespace berth::internal {

// Blocks asynchronous signals in this thread, and so in threads that it starts,
// while in scope. The kernel delivers a signal to any thread that has not
// blocked it, so one unblocked Berth thread would defeat the application's
// sigwait or signalfd. Faults still reach their handlers.
class SignalsBlocked {
 public:
  SignalsBlocked();
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked();

 private:
  sigset_t before_ = {};
};

// Starts a thread with asynchronous signals blocked. On failure, drops `task`
// and returns a thread that is not joinable.
std::thread StartThread(Task task);

// Runs `stop` on a new thread, for when `stop` would join the calling thread.
// If no thread can start, logs a warning and leaks `stop` with its captures.
void StopOnAnotherThread(Task stop);

}  // namespace berth::internal

#endif  // BERTH_CORE_THREAD_H_
