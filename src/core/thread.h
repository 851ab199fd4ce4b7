// How Berth starts its threads.

#ifndef BERTH_CORE_THREAD_H_
#define BERTH_CORE_THREAD_H_

#include <csignal>
#include <thread>

#include "core/worker_pool.h"

namespace berth::internal {

// While this lasts the calling thread takes no asynchronous signal, and nor
// will any thread that it starts. The kernel gives a process's signal to any
// thread that does not block it, so one such thread would defeat the
// application's sigwait or signalfd. Faults still reach their handlers.
class SignalsBlocked {
 public:
  SignalsBlocked();
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked();

 private:
  sigset_t before_ = {};
};

// A thread that takes no asynchronous signal. It is not joinable, and `task` is
// dropped, if none can be started.
std::thread StartThread(Task task);

// For a thread that cannot join itself: runs `stop` on another. If none can be
// started, `stop` and what it owns are kept for good, with a warning.
void StopOnAnotherThread(Task stop);

}  // namespace berth::internal

#endif  // BERTH_CORE_THREAD_H_
