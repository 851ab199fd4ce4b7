#include "actors/spill/spill_handle.h"

#include <algorithm>
#include <map>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/printable.h"

namespace berth::internal {

SpillStats SpillHandle::ReadStats(int device) {
  const Counters& counts = counters(device);
  SpillStats stats = {.moves_out = counts.moves_out.value(),
                      .moves_in = counts.moves_in.value(),
                      .copied_out_bytes = counts.copied_out_bytes.value(),
                      .copied_in_bytes = counts.copied_in_bytes.value(),
                      .wait_nanoseconds = counts.waits.sum()};
  for (size_t bucket = 0; bucket < counts.waits.buckets(); ++bucket)
    stats.waits += counts.waits.count_in(bucket);
  const Lock lock(*this);
  const SpillTable::Totals& totals = lock.table.totals(device);
  stats.spillable_bytes = totals.spillable;
  stats.spilled_bytes = totals.spilled;
  stats.host_bytes = totals.host;
  return stats;
}

void SpillHandle::Describe(const SpillableBuffer& buffer, LiveBuffer& live) {
  SpillTable::Totals totals;
  const Lock lock(*this);
  SpillTable::AddTotals(buffer, buffer.pages, totals);
  live.spillable_bytes = totals.spillable;
  live.spilled_bytes = totals.spilled;
}

void SpillHandle::ExpireWaitsBehind(uint64_t number,
                                    std::span<const BufferRange> ranges,
                                    bool written, Instant now) {
  std::vector<OrderedWait::GiveUp> expired;
  for (const auto& [buffer, range] : ranges) {
    const Lock lock(*this);
    for (const auto& [deadline, wait] : buffer->ordered_waits) {
      if (deadline > now) break;
      if (wait.number > number && (written || wait.written) &&
          wait.pages.Overlaps(range)) {
        expired.push_back(wait.give_up);
      }
    }
  }
  for (const OrderedWait::GiveUp& give_up : expired) (*give_up)();
}

std::string SpillHandle::DescribeHolds(int device, bool with_names) {
  constexpr size_t kMostRunsRead = 256;
  constexpr size_t kMostNamed = 8;
  // Tenant and label.
  using Name = std::pair<std::string, std::string>;
  std::map<Name, uint64_t> by_name;
  SpillTable::Totals totals;
  {
    const Lock lock(*this);
    totals = lock.table.totals(device);
    lock.table.VisitHeld(device, kMostRunsRead,
                         [&](const SpillTable::Buffer& entry, uint64_t bytes) {
                           const auto& buffer =
                               static_cast<const SpillableBuffer&>(entry);
                           by_name[{buffer.tenant, buffer.label}] += bytes;
                         });
  }
  if (by_name.empty()) return "";

  std::string text =
      absl::StrFormat("residencies hold %d bytes", totals.held_by_residencies);
  if (totals.held_by_application != totals.held_by_residencies) {
    absl::StrAppendFormat(
        &text, " and launches %d more",
        totals.held_by_application - totals.held_by_residencies);
  }
  if (!with_names) return text;
  std::vector<std::pair<Name, uint64_t>> largest(by_name.begin(),
                                                 by_name.end());
  std::ranges::stable_sort(largest, std::greater(),
                           &std::pair<Name, uint64_t>::second);
  largest.resize(std::min(largest.size(), kMostNamed));
  uint64_t unnamed = totals.held_by_application;
  const char* separator = " (";
  for (const auto& [name, bytes] : largest) {
    const auto quoted = [](const char* what, const std::string& value) {
      return absl::StrCat(what, " ", QuoteName(value));
    };
    const auto& [tenant, label] = name;
    absl::StrAppend(
        &text, std::exchange(separator, ", "), bytes, " of ",
        tenant.empty() ? "no named tenant" : quoted("tenant", tenant),
        label.empty() ? "" : quoted(" in", label));
    unnamed -= bytes;
  }
  if (unnamed != 0) absl::StrAppend(&text, ", ", unnamed, " in other buffers");
  return text + ")";
}

}  // namespace berth::internal
