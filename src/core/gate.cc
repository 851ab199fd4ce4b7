#include "core/gate.h"

#include <algorithm>
#include <chrono>
#include <thread>

namespace berth::internal {

// Polls, so that leaving stays one atomic add. Only shutdown waits here.
void Gate::Drain() const {
  constexpr std::chrono::microseconds kLongestNap(2000);
  for (std::chrono::microseconds nap(20); depth() != 0;
       nap = std::min(2 * nap, kLongestNap)) {
    std::this_thread::sleep_for(nap);
  }
}

}  // namespace berth::internal
