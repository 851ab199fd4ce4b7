#include <cstddef>
#include <set>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/console.h"
#include "cli/output.h"
#include "cli/text_table.h"
#include "core/size.h"
#include "workload/report/figures.h"
#include "workload/schedule.h"

namespace berth::cli {
namespace {

using internal::FormatSize;
using workload::Figure;
using workload::TimeText;

// "cuda:0", or "NODE/cuda:0" for a device of a cluster node.
std::string HardwareName(const DeviceProperties& properties,
                         const std::string& node) {
  return absl::StrCat(node, node.empty() ? "" : "/",
                      Printable(properties.backend), ":", properties.ordinal);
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
    const auto& [properties, load, node] = result.devices[i];
    table.AddRow({absl::StrCat(i), HardwareName(properties, node),
                  Printable(properties.name),
                  ComputeText(properties.compute_capability),
                  FormatSize(load.free_bytes), FormatSize(load.total_bytes),
                  absl::StrCat(load.queue_depth),
                  absl::StrCat(load.active_streams), HealthName(load.health)});
  }
  return table.ToString();
}

// Starts with a blank line. Empty for a cluster, whose nodes list no back ends.
std::string BackendTable(const DevicesResult& result) {
  if (result.backends.empty()) return "";
  TextTable table({{"back end", kLeft},
                   {"torch", kLeft},
                   {"NIXL", kLeft},
                   {"count"},
                   {"available", kLeft}});
  for (const Accelerator& backend : result.backends) {
    const absl::Status available = backend.availability();
    table.AddRow(
        {backend.name(), backend.torch_device_type(),
         backend.nixl_memory_type(), absl::StrCat(backend.device_count()),
         available.ok() ? "yes" : "no: " + Printable(available.message())});
  }
  return absl::StrCat("\n", table.ToString());
}

// The devices that the drivers name, opened or not. Starts with a blank line.
std::string ListedDeviceTable(const DevicesResult& result) {
  TextTable table({{"listed", kLeft}, {"name", kLeft}, {"usable", kLeft}});
  bool any = false;
  for (const Accelerator& backend : result.backends) {
    int ordinal = 0;
    for (const auto& [name, usable] : backend.ListDevices()) {
      const std::string hardware = absl::StrCat(backend.name(), ":", ordinal++);
      if (name.empty() && usable.ok()) continue;
      any = true;
      table.AddRow(
          {hardware, Printable(name),
           usable.ok() ? "yes" : "no: " + Printable(usable.message())});
    }
  }
  return any ? absl::StrCat("\n", table.ToString()) : "";
}

// A row for each physical GPU or CPU, however many devices it is split into.
std::string HardwareTable(const DevicesResult& result) {
  TextTable table({{"hardware", kLeft},
                   {"memory"},
                   {"multiprocessors"},
                   {"NUMA node"},
                   {"PCI address", kLeft},
                   {"UUID", kLeft}});
  const auto or_dash = [](const std::string& text) {
    return text.empty() ? "-" : Printable(text);
  };
  std::set<std::string> shown;
  for (const auto& [properties, load, node] : result.devices) {
    if (!shown.insert(HardwareName(properties, node)).second) continue;
    table.AddRow(
        {HardwareName(properties, node), FormatSize(properties.physical_bytes),
         absl::StrCat(properties.multiprocessors),
         properties.numa_node < 0 ? "-" : absl::StrCat(properties.numa_node),
         or_dash(properties.pci_address), or_dash(properties.uuid)});
  }
  return table.ToString();
}

std::string WhichDevices(
    const DevicesResult& result,
    absl::FunctionRef<bool(const Capabilities&)> qualifies) {
  std::vector<size_t> able;
  for (size_t i = 0; i < result.devices.size(); ++i) {
    if (qualifies(result.devices[i].properties.capabilities)) able.push_back(i);
  }
  if (able.empty()) return "none";
  return able.size() == result.devices.size() ? "all"
                                              : absl::StrJoin(able, ", ");
}

// A row for each capability, not each device, as devices are mostly alike.
std::string CapabilityTable(const DevicesResult& result) {
  TextTable table({{"capability", kLeft}, {"devices", kLeft}});
  for (const NamedCapability& capability : kCapabilities) {
    table.AddRow(
        {capability.name, WhichDevices(result, [&](const Capabilities& can) {
           return can.*capability.member;
         })});
  }
  // Only the types that some device does not have natively get a row.
  for (size_t i = 0; i < kDTypeNames.size(); ++i) {
    std::string native = WhichDevices(result, [&](const Capabilities& can) {
      return can.SupportFor(static_cast<DType>(i)) == Support::kNative;
    });
    if (native != "all")
      table.AddRow(
          {absl::StrCat("native ", kDTypeNames[i]), std::move(native)});
  }

  return table.ToString();
}

// Why features are off, with a row for each reason. Starts with a blank line.
std::string OffReasonTable(const DevicesResult& result) {
  std::set<std::pair<std::string, std::string>> reasons;
  for (const DevicesResult::Entry& device : result.devices) {
    const Capabilities& can = device.properties.capabilities;
    reasons.insert(can.off_reasons.begin(), can.off_reasons.end());
  }
  if (reasons.empty()) return "";
  TextTable table({{"off", kLeft}, {"devices", kLeft}, {"why", kLeft}});
  for (const std::pair<std::string, std::string>& reason : reasons) {
    const auto has_it = [&](const Capabilities& can) {
      const auto found = can.off_reasons.find(reason.first);
      return found != can.off_reasons.end() && found->second == reason.second;
    };
    table.AddRow({Printable(reason.first), WhichDevices(result, has_it),
                  Printable(reason.second)});
  }
  return absl::StrCat("\n", table.ToString());
}

std::string ReplaySummary(const ReplayResult& result) {
  const workload::Trace& trace = result.trace;
  const workload::ReplayReport& report = result.report;
  std::string text;
  absl::StrAppendFormat(&text, "trace      %s (%s)\n", Printable(result.name),
                        DescribeReading(trace));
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
  std::vector<std::string> balance;
  for (const Figure& figure : BalanceFigures(report)) {
    if (!figure.heading) continue;
    balance.push_back(absl::StrCat(figure.heading, " ", figure.text));
  }
  absl::StrAppend(&text, "balance    ", absl::StrJoin(balance, ", "), "\n");
  const auto& [median, p90, p99, max] = report.latency;
  absl::StrAppendFormat(&text, "latency    median %s, p90 %s, p99 %s, max %s\n",
                        TimeText(median), TimeText(p90), TimeText(p99),
                        TimeText(max));
  absl::StrAppendFormat(&text, "time       %.2f s",
                        absl::ToDoubleSeconds(report.elapsed));
  if (report.most_lag > workload::Nanos::zero()) {
    absl::StrAppend(&text, ", at most ", TimeText(report.most_lag),
                    " behind the trace");
  }
  text += "\n";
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
    table.AddRow({absl::StrCat(i), HardwareName(device.properties, device.node),
                  absl::StrCat(report.buffers_on[i]),
                  FormatSize(device.memory.allocated_bytes.peak),
                  FormatSize(device.memory.reserved_bytes.peak),
                  FormatSize(device.memory.capacity_bytes)});
  }
  return table.ToString();
}

std::string TransferTable(const BenchReport::Entry& device) {
  TextTable table({{"pattern", kLeft},
                   {"memory", kLeft},
                   {"way", kLeft},
                   {"copies"},
                   {"each"},
                   {"us/copy"},
                   {"GB/s"},
                   {"worst"},
                   {"best"}});
  for (const TransferResult& result : device.transfers) {
    const auto rate = [&](double seconds) {
      return absl::StrFormat("%.2f", result.BytesPerSecond(seconds) / 1e9);
    };
    table.AddRow({result.what.pattern_name(), result.what.memory_name(),
                  result.what.direction_name(), absl::StrCat(result.copies),
                  FormatSize(result.copy_bytes),
                  absl::StrFormat("%.2f", result.SecondsPerCopy() * 1e6),
                  rate(result.median_seconds), rate(result.worst_seconds),
                  rate(result.best_seconds)});
  }
  return table.ToString();
}

// A policy's name and figures.
using PolicyRow = std::pair<std::string, std::vector<Figure>>;

std::vector<Figure> Joined(std::vector<Figure> first,
                           const std::vector<Figure>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string SimulationText(
    const std::vector<std::pair<std::string, std::string>>& conditions,
    const std::vector<PolicyRow>& rows) {
  std::string text;
  for (const auto& [label, value] : conditions) {
    absl::StrAppendFormat(&text, "%-10s %s\n", label, Printable(value));
  }
  std::vector<TextTable::Column> columns = {{"policy", kLeft}};
  for (const Figure& figure : rows.front().second) {
    if (figure.heading) columns.push_back({figure.heading});
  }
  TextTable table(columns);
  for (const auto& [policy, figures] : rows) {
    std::vector<std::string> cells = {policy};
    for (const Figure& figure : figures) {
      if (figure.heading) cells.push_back(figure.text);
    }
    table.AddRow(std::move(cells));
  }
  return absl::StrCat(text, "\n", table.ToString());
}

}  // namespace

std::string ToText(const DevicesResult& result) {
  return absl::StrCat(LoadTable(result), "\n", HardwareTable(result), "\n",
                      CapabilityTable(result), OffReasonTable(result),
                      BackendTable(result), ListedDeviceTable(result));
}

std::string ToText(const ReplayResult& result) {
  return absl::StrCat(ReplaySummary(result), "\n",
                      PlacementTable(result.report));
}

std::string ToText(const SimulateReport& report) {
  std::vector<PolicyRow> rows;
  rows.reserve(report.runs.size());
  for (const auto& [policy, settings, simulation] : report.runs) {
    rows.emplace_back(policy, Joined(SettingFigures(settings, report.sweep),
                                     Figures(simulation)));
  }
  return SimulationText(Conditions(report), rows);
}

std::string ToText(const ClusterReport& report) {
  std::vector<PolicyRow> rows;
  rows.reserve(report.runs.size());
  for (const ClusterReport::Run& run : report.runs) {
    rows.emplace_back(run.scenario.policy,
                      Joined(SettingFigures(run.settings(), report.sweep),
                             ClusterFigures(run)));
  }
  return SimulationText(Conditions(report), rows);
}

std::string ToText(const BenchReport& report) {
  std::string text;
  for (size_t i = 0; i < report.devices.size(); ++i) {
    const DeviceProperties& properties = report.devices[i].properties;
    absl::StrAppendFormat(&text, "Device %d (%s:%d, %s)\n%s\n", i,
                          properties.backend, properties.ordinal,
                          Printable(properties.name),
                          TransferTable(report.devices[i]));
  }
  absl::StrAppendFormat(&text, "Medians of %d run%s. All %s arrived intact.\n",
                        report.repeats, report.repeats == 1 ? "" : "s",
                        FormatSize(report.bytes_verified));
  return text;
}

std::string ToText(const LoadResult& result) {
  std::string checksums;
  for (const auto& [name, tensor, sha256] : result.tensors) {
    if (!sha256.empty())
      absl::StrAppend(&checksums, sha256, "  ", Printable(name), "\n");
  }
  TextTable table(
      {{"device"}, {"on", kLeft}, {"name", kLeft}, {"tensors"}, {"size"}});
  for (size_t i = 0; i < result.devices.size(); ++i) {
    const auto& [properties, tensors, bytes] = result.devices[i];
    table.AddRow({absl::StrCat(i), HardwareName(properties, /*node=*/""),
                  Printable(properties.name), absl::StrCat(tensors),
                  FormatSize(bytes)});
  }
  return absl::StrFormat(
      "%s%sLoaded %d tensor%s, %s, in %.3f s (%.2f GB/s).\n\n%s", checksums,
      checksums.empty() ? "" : "\n", result.tensors.size(),
      result.tensors.size() == 1 ? "" : "s", FormatSize(result.bytes),
      result.seconds, static_cast<double>(result.bytes) / result.seconds / 1e9,
      table.ToString());
}

}  // namespace berth::cli
