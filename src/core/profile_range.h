#ifndef BERTH_CORE_PROFILE_RANGE_H_
#define BERTH_CORE_PROFILE_RANGE_H_

#include <cstdint>

namespace berth::internal {

// Marks a scope for Nsight Systems, in the NVTX domain "berth". It costs a few
// nanoseconds with no profiler, and does nothing in a build without CUDA.
class ProfileRange {
 public:
  // `name` must be a string literal.
  ProfileRange(const char* name, uint64_t bytes);
  ProfileRange(const ProfileRange&) = delete;
  ProfileRange& operator=(const ProfileRange&) = delete;
  ~ProfileRange();
};

}  // namespace berth::internal

#endif  // BERTH_CORE_PROFILE_RANGE_H_
