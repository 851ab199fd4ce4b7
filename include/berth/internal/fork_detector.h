// Not part of the public interface.

#ifndef BERTH_INTERNAL_FORK_DETECTOR_H_
#define BERTH_INTERNAL_FORK_DETECTOR_H_

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"

namespace berth::internal {

// Incremented in the child at each fork, once a service has been started.
extern std::atomic<uint32_t> fork_count;

// Tells an object whether it is in a forked child of the process that made it.
// In such a child the object's threads are gone and its locks may be held, so
// the object is unusable.
class ForkDetector {
 public:
  bool forked() const {
    return count_ != fork_count.load(std::memory_order_relaxed);
  }

 private:
  uint32_t count_ = fork_count.load(std::memory_order_relaxed);
};

absl::Status ForkedError();

}  // namespace berth::internal

#endif  // BERTH_INTERNAL_FORK_DETECTOR_H_
