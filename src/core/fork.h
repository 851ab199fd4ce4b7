#ifndef BERTH_CORE_FORK_H_
#define BERTH_CORE_FORK_H_

#include <memory>
#include <utility>

#include "berth/internal/fork_detector.h"

namespace berth::internal {

// Makes ForkDetector notice forks from now on.
void WatchForks();

// Wraps `object` so that a forked child never destroys it. The destructor would
// join threads that the child lacks, or call a driver that it cannot use.
template <typename T>
std::shared_ptr<T> LeakInChild(std::shared_ptr<T> object) {
  auto* const keeper = new std::shared_ptr<T>(std::move(object));
  return {keeper->get(),
          [keeper, fork_detector = ForkDetector()](T* /*object*/) {
            if (!fork_detector.forked()) delete keeper;
          }};
}

}  // namespace berth::internal

#endif  // BERTH_CORE_FORK_H_
