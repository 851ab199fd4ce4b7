#include "reliability/process_usage.h"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <ostream>
#include <vector>

#include "core/size.h"
#include "core/status_macros.h"

namespace berth::test {
namespace {

uint64_t CountEntries(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

uint64_t ResidentBytes() {
  std::ifstream statm("/proc/self/statm");
  uint64_t mapped_pages = 0;
  uint64_t resident_pages = 0;
  BERTH_CHECK(statm >> mapped_pages >> resident_pages);
  return resident_pages * sysconf(_SC_PAGESIZE);
}

uint64_t HeapBytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

}  // namespace

ProcessUsage ProcessUsage::Measure() {
  return {ResidentBytes(), HeapBytes(), CountEntries("/proc/self/task"),
          CountEntries("/proc/self/fd")};
}

ProcessUsage ProcessUsage::Median(std::span<const ProcessUsage> samples) {
  std::vector<ProcessUsage> sorted(samples.begin(), samples.end());
  const auto median = [&sorted](uint64_t ProcessUsage::*figure) {
    std::ranges::sort(sorted, {}, figure);
    return sorted.at(sorted.size() / 2).*figure;
  };
  return {median(&ProcessUsage::resident_bytes),
          median(&ProcessUsage::heap_bytes), median(&ProcessUsage::threads),
          median(&ProcessUsage::descriptors)};
}

std::ostream& operator<<(std::ostream& out, const ProcessUsage& usage) {
  return out << internal::FormatSize(usage.resident_bytes) << " resident, "
             << internal::FormatSize(usage.heap_bytes) << " of heap, "
             << usage.threads << " threads, " << usage.descriptors
             << " descriptors";
}

bool IsFlat(const ProcessUsage& before, const ProcessUsage& after,
            const ProcessUsage& slack) {
  return after.resident_bytes <= before.resident_bytes + slack.resident_bytes &&
         after.heap_bytes <= before.heap_bytes + slack.heap_bytes &&
         after.threads <= before.threads + slack.threads &&
         after.descriptors <= before.descriptors + slack.descriptors;
}

}  // namespace berth::test
