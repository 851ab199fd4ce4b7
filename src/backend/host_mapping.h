// Anonymous host memory, for back ends to build on.

#ifndef BERTH_BACKEND_HOST_MAPPING_H_
#define BERTH_BACKEND_HOST_MAPPING_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"

namespace berth::internal {

struct Unmapper {
  uint64_t bytes = 0;
  void operator()(std::byte* data) const;
};
using HostMapping = std::unique_ptr<std::byte, Unmapper>;

// Maps `bytes`, which are committed only when touched. `bytes` and `alignment`
// are multiples of the host's page, and `protection` is as for mmap.
absl::StatusOr<HostMapping> MapAnonymous(uint64_t bytes, uint64_t alignment,
                                         int protection);

// Frees writable pages of such a mapping, which then read as zeros.
void DropPages(std::byte* data, uint64_t bytes);

// Asks that pages not yet touched come from a NUMA node. Returns false if that
// is denied or there is no such node; the memory is still usable.
bool PreferNumaNode(std::byte* data, uint64_t bytes, int node);

}  // namespace berth::internal

#endif  // BERTH_BACKEND_HOST_MAPPING_H_
