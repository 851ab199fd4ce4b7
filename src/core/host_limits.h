// What the host, and the container if there is one, allow this process.

#ifndef BERTH_CORE_HOST_LIMITS_H_
#define BERTH_CORE_HOST_LIMITS_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/status.h"

namespace berth::internal {

struct MemoryLimit {
  uint64_t bytes = 0;
  // For messages: "the host's memory", or the cgroup file that sets it.
  std::string source;

  // InvalidArgument, with the numbers, if `asked_bytes` is over the limit.
  absl::Status Check(uint64_t asked_bytes) const;
};

// In this file, the limits of the process's cgroup and its ancestors apply, in
// either cgroup version, and `root` is the folder that has proc/ and sys/.

// The smallest of the cgroup memory limits and `physical_bytes`.
MemoryLimit ReadMemoryLimit(const std::filesystem::path& root,
                            uint64_t physical_bytes);
// The smallest of this host's cgroup limits, physical memory and `ulimit -v`.
MemoryLimit ReadMemoryLimit();

uint64_t PhysicalMemoryBytes();
uint64_t HostPageBytes();

// The limit on address space (`ulimit -v`), and how much of it is unused.
struct AddressLimit {
  uint64_t bytes = 0;
  uint64_t left_bytes = 0;

  std::string ToString() const;
};
// Returns nullopt if the address space is unlimited.
std::optional<AddressLimit> ReadAddressLimit();

// The lesser of the number of cores that this process may run on and its cgroup
// CPU quota, rounded up.
int UsableCores(const std::filesystem::path& root, int allowed_cores);
int UsableCores();

// For messages: each limit that can keep a thread from starting.
std::string DescribeThreadLimits(const std::filesystem::path& root = "/");

}  // namespace berth::internal

#endif  // BERTH_CORE_HOST_LIMITS_H_
