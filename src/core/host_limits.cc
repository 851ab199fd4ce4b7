#include "core/host_limits.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "core/size.h"

namespace berth::internal {
namespace {

namespace fs = std::filesystem;

// The folders of this process's cgroups for `controller`, and their ancestors.
// The folders are listed from the mount point down, since a container often has
// its own cgroup mounted there.
std::vector<fs::path> CgroupFolders(const fs::path& root,
                                    const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // ID:CONTROLLERS:PATH, with no controllers in version 2.
    const std::vector<std::string> fields =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    fs::path folder = root / "sys/fs/cgroup";
    if (!fields[1].empty()) {
      const std::vector<std::string> names = absl::StrSplit(fields[1], ',');
      if (std::ranges::count(names, controller) == 0) continue;
      folder /= controller;
    }
    folders.push_back(folder);
    for (const fs::path& part : fs::path(fields[2]).relative_path()) {
      folders.push_back(folder /= part);
    }
  }
  return folders;
}

// A file that is absent, or says "max" or -1, sets no limit.
std::optional<uint64_t> ReadLimit(const fs::path& file) {
  int64_t limit = 0;
  if (std::ifstream(file) >> limit && limit >= 0) return limit;
  return std::nullopt;
}

std::optional<uint64_t> ReadQuotaCores(const fs::path& folder) {
  uint64_t quota = 0;
  uint64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    quota = ReadLimit(folder / "cpu.cfs_quota_us").value_or(0);
    period = ReadLimit(folder / "cpu.cfs_period_us").value_or(0);
  }
  if (quota == 0 || period == 0) return std::nullopt;
  return (quota + period - 1) / period;
}

std::optional<uint64_t> SoftLimit(int resource) {
  rlimit limit = {};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
    return std::nullopt;
  return limit.rlim_cur;
}

int AllowedCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) {
    return CPU_COUNT(&cores);
  }
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

}  // namespace

absl::Status MemoryLimit::Check(uint64_t asked_bytes) const {
  if (asked_bytes <= bytes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "%d bytes (%s) is more than %s, which is %d (%s)", asked_bytes,
      FormatSize(asked_bytes), source, bytes, FormatSize(bytes)));
}

MemoryLimit ReadMemoryLimit(const fs::path& root, uint64_t physical_bytes) {
  MemoryLimit limit{physical_bytes, "the host's memory"};
  for (const fs::path& folder : CgroupFolders(root, "memory")) {
    // Above memory.high the kernel throttles a process until memory is
    // reclaimed, and pinned pages cannot be reclaimed.
    for (const char* name :
         {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      const fs::path file = folder / name;
      if (const auto bytes = ReadLimit(file); bytes && *bytes < limit.bytes) {
        limit = {*bytes, absl::StrCat("the cgroup limit in ", file.string())};
      }
    }
  }
  return limit;
}

MemoryLimit ReadMemoryLimit() {
  MemoryLimit limit = ReadMemoryLimit("/", PhysicalMemoryBytes());
  if (const auto bytes = SoftLimit(RLIMIT_AS); bytes && *bytes < limit.bytes) {
    return {*bytes, "the limit on addresses (ulimit -v)"};
  }
  return limit;
}

uint64_t PhysicalMemoryBytes() {
  return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * HostPageBytes();
}

uint64_t HostPageBytes() {
  return static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
}

std::string AddressLimit::ToString() const {
  return absl::StrCat("the process has ", FormatSize(left_bytes),
                      " left of its limit of ", FormatSize(bytes),
                      " of addresses (ulimit -v)");
}

std::optional<AddressLimit> ReadAddressLimit() {
  const std::optional<uint64_t> bytes = SoftLimit(RLIMIT_AS);
  if (!bytes) return std::nullopt;
  uint64_t used_pages = 0;
  std::ifstream("/proc/self/statm") >> used_pages;
  return AddressLimit{*bytes,
                      SaturatingSub(*bytes, used_pages * HostPageBytes())};
}

int UsableCores(const fs::path& root, int allowed_cores) {
  uint64_t cores = allowed_cores;
  for (const fs::path& folder : CgroupFolders(root, "cpu")) {
    cores = std::min(cores, ReadQuotaCores(folder).value_or(cores));
  }
  return static_cast<int>(cores);
}

int UsableCores() { return UsableCores("/", AllowedCores()); }

std::string DescribeThreadLimits(const fs::path& root) {
  const std::optional<uint64_t> threads = SoftLimit(RLIMIT_NPROC);
  std::string text = absl::StrCat("the user's limit on threads (ulimit -u) is ",
                                  threads ? absl::StrCat(*threads) : "not set");
  for (const fs::path& folder : CgroupFolders(root, "pids")) {
    const fs::path file = folder / "pids.max";
    if (const std::optional<uint64_t> limit = ReadLimit(file)) {
      absl::StrAppend(&text, "; the cgroup limit in ", file.string(), " is ",
                      *limit);
    }
  }
  // A thread needs address space for its stack.
  if (const auto addresses = ReadAddressLimit())
    absl::StrAppend(&text, "; ", addresses->ToString());
  return text;
}

}  // namespace berth::internal
