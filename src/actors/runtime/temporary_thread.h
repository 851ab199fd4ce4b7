#ifndef BERTH_ACTORS_RUNTIME_TEMPORARY_THREAD_H_
#define BERTH_ACTORS_RUNTIME_TEMPORARY_THREAD_H_

#include <future>
#include <utility>

#include "core/thread.h"

namespace berth::internal {

// CAF leaves a reference to a system in each thread that makes it or spawns in
// it, and no other thread can destroy the system while that one lives. The
// threads that CAF starts from this one block signals as it does. Throws
// std::system_error if it cannot be started.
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
