#include "cli/text_output.h"

#include <cstddef>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/console.h"
#include "cli/text_table.h"
#include "core/size.h"
#include "workload/schedule.h"

namespace berth::cli {
namespace {

using internal::FormatSize;

constexpr TextTable::Align kLeft = TextTable::Align::kLeft;

// As --devices spells it.
std::string HardwareName(const DeviceProperties& properties) {
  return absl::StrCat(properties.backend, ":", properties.ordinal);
}

std::string ComputeText(ComputeCapability compute) {
  if (compute == ComputeCapability()) return "-";
  return absl::StrCat(compute.major, ".", compute.minor);
}

std::string LoadTable(const DevicesResult& result) {
  TextTable table({{"device"},
                   {"on", kLeft},
                   {"name", kLeft},
                   {"compute"},
                   {"free"},
                   {"total"},
                   {"queued"},
                   {"streams"},
                   {"health", kLeft}});
  for (size_t i = 0; i < result.devices.size(); ++i) {
    const auto& [properties, load] = result.devices[i];
    table.AddRow({absl::StrCat(i), HardwareName(properties),
                  Printable(properties.name),
                  ComputeText(properties.compute_capability),
                  FormatSize(load.free_bytes), FormatSize(load.total_bytes),
                  absl::StrCat(load.queue_depth),
                  absl::StrCat(load.active_streams), HealthName(load.health)});
  }
  return table.ToString();
}

// Devices are mostly alike, so this has a row for each capability.
std::string CapabilityTable(const DevicesResult& result) {
  TextTable table({{"capability", kLeft}, {"devices", kLeft}});
  for (const auto& [name, member] : kCapabilities) {
    std::vector<size_t> able;
    for (size_t i = 0; i < result.devices.size(); ++i) {
      if (result.devices[i].properties.capabilities.*member) able.push_back(i);
    }
    std::string which = absl::StrJoin(able, ", ");
    if (able.empty()) which = "none";
    if (able.size() == result.devices.size()) which = "all";
    table.AddRow({name, std::move(which)});
  }
  return table.ToString();
}

std::string ReplaySummary(const ReplayResult& result) {
  const workload::Trace& trace = result.trace;
  const workload::ReplayReport& report = result.report;
  std::string text;
  absl::StrAppendFormat(&text, "trace      %s (%s format)\n",
                        Printable(result.name), trace.format);
  absl::StrAppendFormat(&text, "policy     %s\n", Printable(result.policy));
  absl::StrAppendFormat(&text, "requests   %d: %d placed, %d rejected\n",
                        trace.requests.size(), report.placed, report.rejected);
  absl::StrAppendFormat(&text, "requested  %s in all, at most %s at once\n",
                        FormatSize(trace.total_bytes),
                        FormatSize(workload::PeakDemand(trace)));
  absl::StrAppendFormat(&text, "peak live  %s\n",
                        FormatSize(report.peak_live_bytes));
  absl::StrAppendFormat(&text, "verified   %s, mismatches: %d\n",
                        FormatSize(report.verification.bytes),
                        report.verification.mismatches);
  absl::StrAppendFormat(&text, "time       %.2f s\n",
                        absl::ToDoubleSeconds(report.elapsed));
  return text;
}

std::string PlacementTable(const workload::ReplayReport& report) {
  TextTable table({{"device"},
                   {"on", kLeft},
                   {"placed"},
                   {"peak allocated"},
                   {"peak reserved"},
                   {"capacity"}});
  for (size_t i = 0; i < report.devices.size(); ++i) {
    const workload::DeviceReport& device = report.devices[i];
    table.AddRow({absl::StrCat(i), HardwareName(device.properties),
                  absl::StrCat(device.placed),
                  FormatSize(device.memory.allocated_bytes.peak),
                  FormatSize(device.memory.reserved_bytes.peak),
                  FormatSize(device.memory.capacity_bytes)});
  }
  return table.ToString();
}

}  // namespace

std::string ToText(const DevicesResult& result) {
  return absl::StrCat(LoadTable(result), "\n", CapabilityTable(result));
}

std::string ToText(const ReplayResult& result) {
  return absl::StrCat(ReplaySummary(result), "\n",
                      PlacementTable(result.report));
}

}  // namespace berth::cli
