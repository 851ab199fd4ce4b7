#ifndef BERTH_ACTORS_RUNTIME_TEMPORARY_THREAD_H_
#define BERTH_ACTORS_RUNTIME_TEMPORARY_THREAD_H_

#include <future>
#include <utility>

#include "core/thread.h"

namespace berth::internal {

// Runs `function` on a new thread and returns its result. A thread that makes a
// CAF system, or spawns in one, keeps a reference that stops other threads from
// destroying the system. The thread blocks signals, so CAF's threads do too.
// Throws std::system_error if the thread cannot start.
template <typename Function>
auto OnTemporaryThread(Function function) {
  auto result = [&] {
    const SignalsBlocked blocked;
    return std::async(std::launch::async, std::move(function));
  }();
  return result.get();
}

}  // namespace berth::internal

#endif  // BERTH_ACTORS_RUNTIME_TEMPORARY_THREAD_H_
