#ifndef BERTH_TESTS_LIMITS_PROCESS_H_
#define BERTH_TESTS_LIMITS_PROCESS_H_

#include <sys/resource.h>

#include <cstddef>
#include <filesystem>
#include <iterator>

#include "core/status_macros.h"

namespace berth::test {

// Lowers a soft resource limit of this process until destroyed.
class LoweredLimit {
 public:
  LoweredLimit(int resource, rlim_t limit) : resource_(resource) {
    BERTH_CHECK(getrlimit(resource_, &before_) == 0);
    const rlimit lowered = {limit, before_.rlim_max};
    BERTH_CHECK(setrlimit(resource_, &lowered) == 0);
  }
  LoweredLimit(const LoweredLimit&) = delete;
  LoweredLimit& operator=(const LoweredLimit&) = delete;
  ~LoweredLimit() { setrlimit(resource_, &before_); }

 private:
  const int resource_;
  rlimit before_ = {};
};

// Another thread can have a descriptor open for a moment: UBSan opens a pipe to
// check a virtual call, and malloc reads /sys to size a thread's arena. So to
// find a leak, wait for this count to fall.
inline ptrdiff_t OpenDescriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"),
                       {});
}

}  // namespace berth::test

#endif  // BERTH_TESTS_LIMITS_PROCESS_H_
