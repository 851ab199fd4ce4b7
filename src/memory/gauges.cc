#include "memory/gauges.h"

#include <array>
#include <map>
#include <string>

#include "absl/strings/str_cat.h"

namespace berth {
namespace {

struct NamedGauge {
  // The name in PyTorch's memory_stats().
  const char* name;
  Gauge MemoryStats::*member;
};

constexpr auto kGauges = std::to_array<NamedGauge>({
    {"requested_bytes", &MemoryStats::requested_bytes},
    {"allocated_bytes", &MemoryStats::allocated_bytes},
    {"reserved_bytes", &MemoryStats::reserved_bytes},
    {"allocation", &MemoryStats::buffers},
    {"segment", &MemoryStats::segments},
});

}  // namespace

std::map<std::string, uint64_t> Flatten(const MemoryStats& stats) {
  std::map<std::string, uint64_t> flat = {
      {"num_ooms", stats.refusals},
      {"capacity_bytes", stats.capacity_bytes},
      {"free_bytes", stats.free_bytes},
      {"booked_bytes", stats.booked_bytes},
      {"largest_free_range_bytes", stats.largest_free_range_bytes},
      {"spill.spillable_bytes", stats.spill.spillable_bytes},
      {"spill.spilled_bytes", stats.spill.spilled_bytes},
      {"spill.host_bytes", stats.spill.host_bytes},
      {"spill.moves_out", stats.spill.moves_out},
      {"spill.moves_in", stats.spill.moves_in},
      {"spill.copied_out_bytes", stats.spill.copied_out_bytes},
      {"spill.copied_in_bytes", stats.spill.copied_in_bytes},
      {"spill.waits", stats.spill.waits},
      {"spill.wait_nanoseconds", stats.spill.wait_nanoseconds},
  };
  for (const auto& [name, member] : kGauges) {
    const Gauge& gauge = stats.*member;
    flat[absl::StrCat(name, ".all.current")] = gauge.current;
    flat[absl::StrCat(name, ".all.peak")] = gauge.peak;
    flat[absl::StrCat(name, ".all.allocated")] = gauge.accumulated;
    flat[absl::StrCat(name, ".all.freed")] = gauge.freed;
  }
  return flat;
}

void internal::Apply(Reset reset, MemoryStats& stats) {
  if (reset == Reset::kAccumulated) stats.refusals = 0;
  for (const auto& [name, member] : kGauges) {
    Gauge& gauge = stats.*member;
    if (reset == Reset::kPeaks) {
      gauge.peak = gauge.current;
    } else {
      gauge.accumulated = gauge.freed = 0;
    }
  }
}

}  // namespace berth
