// Not part of the public interface.

#ifndef BERTH_INTERNAL_FORK_DETECTOR_H_
#define BERTH_INTERNAL_FORK_DETECTOR_H_

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"

namespace berth::internal {

// How many forks lie between this process and the first that started a service.
extern std::atomic<uint32_t> fork_count;

// Remembers the process that something was made in. In a forked child its
// threads are gone and its locks may be taken, so it must be left alone.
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
