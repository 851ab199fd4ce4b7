#ifndef BERTH_CORE_READY_H_
#define BERTH_CORE_READY_H_

#include <utility>

#include "berth/internal/future_state.h"
#include "berth/internal/ref_ptr.h"

namespace berth::internal {

// The state of a future that is answered at once, on the caller's thread.
template <typename T>
RefPtr<FutureState<T>> Ready(Result<T> result,
                             CallbackRunner* callbacks = nullptr) {
  auto state = MakeRef<FutureState<T>>(callbacks);
  state->Reply(std::move(result));
  return state;
}

}  // namespace berth::internal

#endif  // BERTH_CORE_READY_H_
