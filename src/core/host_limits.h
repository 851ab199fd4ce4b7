// What the host, and the container if there is one, allow this process.

#ifndef BERTH_CORE_HOST_LIMITS_H_
#define BERTH_CORE_HOST_LIMITS_H_

#include <cstdint>
#include <filesystem>
#include <string>

namespace berth::internal {

struct MemoryLimit {
  uint64_t bytes = 0;
  // For messages: "the host's memory", or the cgroup file that sets it.
  std::string source;
};

// The least of `physical_bytes` and the limits of this process's cgroup and its
// ancestors, in either cgroup version. `root` is where /proc and /sys are.
MemoryLimit ReadMemoryLimit(const std::filesystem::path& root,
                            uint64_t physical_bytes);
MemoryLimit ReadMemoryLimit();

uint64_t PhysicalMemoryBytes();
uint64_t HostPageBytes();

// The cores that this process may run on.
int UsableCores();

}  // namespace berth::internal

#endif  // BERTH_CORE_HOST_LIMITS_H_
