#include "core/thread.h"

#include <pthread.h>

#include <system_error>
#include <utility>

#include "core/errors.h"
#include "core/log.h"

namespace berth::internal {

SignalsBlocked::SignalsBlocked() {
  sigset_t signals;
  sigfillset(&signals);
  // Leave fault signals unblocked, or a fault would bypass its signal handler.
  for (const int fault :
       {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP}) {
    sigdelset(&signals, fault);
  }
  pthread_sigmask(SIG_BLOCK, &signals, &before_);
}

SignalsBlocked::~SignalsBlocked() {
  pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

std::thread StartThread(Task task) {
  const SignalsBlocked blocked;
  try {
    return std::thread(std::move(task));
  } catch (const std::system_error&) {
    return {};
  }
}

void StopOnAnotherThread(Task stop) {
  // Leaked if no thread starts, since destroying `stop` could join this thread.
  auto* const kept = new Task(std::move(stop));
  std::thread thread = StartThread([kept] {
    (*kept)();
    delete kept;
  });
  if (thread.joinable()) return thread.detach();
  Log(LogLevel::kWarning,
      NoThread("a stop from a callback, so idle threads stay").message());
}

}  // namespace berth::internal
