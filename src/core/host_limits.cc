#include "core/host_limits.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace berth::internal {
namespace {

namespace fs = std::filesystem;

// A file that is absent, or says "max", sets no limit.
void ApplyLimitFile(const fs::path& file, MemoryLimit& limit) {
  uint64_t bytes = 0;
  if (std::ifstream(file) >> bytes && bytes < limit.bytes) {
    limit = {bytes, absl::StrCat("the cgroup limit in ", file.string())};
  }
}

// From the top down, since a container often has its own group mounted there.
void ApplyHierarchy(fs::path folder, const fs::path& group, const char* file,
                    MemoryLimit& limit) {
  ApplyLimitFile(folder / file, limit);
  for (const fs::path& part : group.relative_path()) {
    folder /= part;
    ApplyLimitFile(folder / file, limit);
  }
}

}  // namespace

MemoryLimit ReadMemoryLimit(const fs::path& root, uint64_t physical_bytes) {
  MemoryLimit limit{physical_bytes, "the host's memory"};
  const fs::path mounts = root / "sys/fs/cgroup";
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // ID:CONTROLLERS:PATH, with no controllers in version 2.
    const std::vector<std::string> fields =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    if (fields[1].empty()) {
      ApplyHierarchy(mounts, fields[2], "memory.max", limit);
    } else if (absl::StrContains(fields[1], "memory")) {
      ApplyHierarchy(mounts / "memory", fields[2], "memory.limit_in_bytes",
                     limit);
    }
  }
  return limit;
}

MemoryLimit ReadMemoryLimit() {
  return ReadMemoryLimit("/", PhysicalMemoryBytes());
}

uint64_t PhysicalMemoryBytes() {
  return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * HostPageBytes();
}

uint64_t HostPageBytes() {
  return static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
}

int UsableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) {
    return CPU_COUNT(&cores);
  }
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

}  // namespace berth::internal
