#include <cstddef>
#include <nlohmann/json.hpp>
#include <set>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_join.h"
#include "cli/output.h"
#include "workload/report/figures.h"
#include "workload/schedule.h"

namespace berth::cli {
namespace {

using Json = nlohmann::ordered_json;
using workload::Figure;
using workload::Seconds;

constexpr int kOneLine = -1;

std::string Dump(const Json& json, int indent = 2) {
  return json.dump(indent, ' ', /*ensure_ascii=*/false,
                   Json::error_handler_t::replace) +
         "\n";
}

Json DeviceIdentity(size_t index, const DeviceProperties& properties) {
  return {{"index", index},
          {"backend", properties.backend},
          {"ordinal", properties.ordinal},
          {"name", properties.name}};
}

// The back ends in use: "cuda", or "cpu,cuda" for a mixed fleet.
std::string Backends(const workload::ReplayReport& report) {
  std::set<std::string> backends;
  for (const workload::DeviceReport& device : report.devices) {
    backends.insert(device.properties.backend);
  }
  return absl::StrJoin(backends, ",");
}

void AddLoad(const DeviceLoad& load, Json& device) {
  device["total_bytes"] = load.total_bytes;
  device["free_bytes"] = load.free_bytes;
  device["spillable_bytes"] = load.spillable_bytes;
  device["spilled_bytes"] = load.spilled_bytes;
  device["active_streams"] = load.active_streams;
  device["launches"] = load.launches;
  device["queue_depth"] = load.queue_depth;
  device["bytes_in_flight"] = load.bytes_in_flight;
  device["health"] = HealthName(load.health);
}

Json HolderRows(const HoldersResult& result) {
  Json rows = Json::array();
  for (const Holder& holder : result.rows) {
    Json row = Json::object();
    if (result.by.empty()) {
      row["device"] = holder.device;
      for (const auto& [name, member] : kHolderColumns)
        row[name] = holder.*member;
    }
    for (const auto& [name, member] : result.by) row[name] = holder.*member;
    row["bytes"] = holder.bytes;
    row["buffers"] = holder.buffers;
    rows.push_back(row);
  }
  return rows;
}

void AddFigures(const std::vector<Figure>& figures, Json& object) {
  for (const Figure& figure : figures) {
    std::visit([&](auto value) { object[figure.key] = value; }, figure.value);
  }
}

void AddReading(const workload::Trace& trace, Json& object) {
  object["format"] = trace.format;
  object["time_unit"] = trace.time_unit;
  object["trace_span_seconds"] = Seconds(trace.span());
}

// The trace of a simulation, and the settings of its first run.
template <typename Report>
Json Settings(const Report& report, const workload::RunSettings& first) {
  const workload::Trace& trace = report.trace;
  Json json = {{"trace", report.name}};
  AddReading(trace, json);
  json["requests"] = trace.requests.size();
  json["left_out"] = trace.left_out;
  json["incomplete"] = trace.incomplete;
  json["devices"] = report.sweep.devices;
  AddFigures(SettingFigures(first, report.sweep), json);
  return json;
}

Json TransferJson(const TransferResult& result) {
  return {{"pattern", result.what.pattern_name()},
          {"memory", result.what.memory_name()},
          {"direction", result.what.direction_name()},
          {"copies", result.copies},
          {"copy_bytes", result.copy_bytes},
          {"median_seconds", result.median_seconds},
          {"best_seconds", result.best_seconds},
          {"worst_seconds", result.worst_seconds},
          {"seconds_per_copy", result.SecondsPerCopy()},
          {"bytes_per_second", result.BytesPerSecond(result.median_seconds)}};
}

}  // namespace

std::string ToJson(const DevicesResult& result) {
  Json devices = Json::array();
  for (const auto& [properties, load, node] : result.devices) {
    Json device = DeviceIdentity(devices.size(), properties);
    if (!node.empty()) device["node"] = node;
    device["uuid"] = properties.uuid;
    device["pci_address"] = properties.pci_address;
    device["numa_node"] = properties.numa_node;
    device["multiprocessors"] = properties.multiprocessors;
    device["compute_capability"]["major"] = properties.compute_capability.major;
    device["compute_capability"]["minor"] = properties.compute_capability.minor;
    device["physical_bytes"] = properties.physical_bytes;
    AddLoad(load, device);
    for (const auto& [name, member] : kCapabilities) {
      device["capabilities"][name] = properties.capabilities.*member;
    }
    device["capabilities"]["off_reasons"] = properties.capabilities.off_reasons;
    for (size_t i = 0; i < kDTypeNames.size(); ++i) {
      device["dtypes"][kDTypeNames[i]] = SupportName(
          properties.capabilities.SupportFor(static_cast<DType>(i)));
    }
    devices.push_back(device);
  }
  Json backends = Json::array();
  for (const Accelerator& backend : result.backends) {
    const absl::Status available = backend.availability();
    Json listed = Json::array();
    for (const auto& [name, usable] : backend.ListDevices()) {
      listed.push_back({{"name", name},
                        {"usable", usable.ok()},
                        {"reason", std::string{usable.message()}}});
    }
    backends.push_back({{"name", backend.name()},
                        {"torch_device_type", backend.torch_device_type()},
                        {"nixl_memory_type", backend.nixl_memory_type()},
                        {"available", available.ok()},
                        {"reason", std::string{available.message()}},
                        {"device_count", backend.device_count()},
                        {"listed", listed}});
  }
  return Dump({{"policy", result.policy},
               {"fallback_reason", result.fallback_reason},
               {"backends", backends},
               {"devices", devices}});
}

std::string ToJson(const ReplayResult& result) {
  const workload::Trace& trace = result.trace;
  const workload::ReplayReport& report = result.report;
  Json devices = Json::array();
  for (const workload::DeviceReport& entry : report.devices) {
    Json device = DeviceIdentity(devices.size(), entry.properties);
    if (!entry.node.empty()) device["node"] = entry.node;
    device["placed"] = report.buffers_on[devices.size()];
    device["peak_allocated_bytes"] = entry.memory.allocated_bytes.peak;
    device["peak_reserved_bytes"] = entry.memory.reserved_bytes.peak;
    device["capacity_bytes"] = entry.memory.capacity_bytes;
    devices.push_back(device);
  }
  Json json = {{"trace", result.name},
               {"backend", Backends(report)},
               {"policy", result.policy},
               {"requests", trace.requests.size()},
               {"placed", report.placed},
               {"rejected", report.rejected},
               {"bytes_requested", trace.total_bytes},
               {"peak_demand_bytes", workload::PeakDemand(trace)},
               {"peak_live_bytes", report.peak_live_bytes},
               {"bytes_verified", report.verification.bytes},
               {"mismatches", report.verification.mismatches},
               {"seconds", absl::ToDoubleSeconds(report.elapsed)},
               {"left_out", trace.left_out},
               {"incomplete", trace.incomplete},
               {"latency_seconds",
                {{"median", Seconds(report.latency.median)},
                 {"p90", Seconds(report.latency.p90)},
                 {"p99", Seconds(report.latency.p99)},
                 {"max", Seconds(report.latency.max)}}},
               {"most_lag_seconds", Seconds(report.most_lag)}};
  AddReading(trace, json);
  AddFigures(BalanceFigures(report), json);
  json["devices"] = devices;
  return Dump(json);
}

std::string ToJson(const SimulateReport& report) {
  Json policies = Json::array();
  for (const auto& [name, settings, simulation] : report.runs) {
    Json policy = {{"policy", name}};
    AddFigures(SettingFigures(settings, report.sweep), policy);
    AddFigures(Figures(simulation), policy);
    policy["placed_per_device"] = simulation.buffers_on;
    policies.push_back(policy);
  }
  Json json = Settings(report, report.runs.front().settings);
  json["policies"] = policies;
  return Dump(json);
}

std::string ToJson(const ClusterReport& report) {
  const workload::ClusterScenario& scenario = report.runs.front().scenario;
  Json json = Settings(report, report.runs.front().settings());
  json["nodes"] = scenario.nodes;
  json["latency_seconds"] = absl::ToDoubleSeconds(scenario.latency);
  for (const ClusterReport::Run& run : report.runs) {
    Json row = {{"policy", run.scenario.policy}};
    AddFigures(SettingFigures(run.settings(), report.sweep), row);
    AddFigures(ClusterFigures(run), row);
    json["runs"].push_back(row);
  }
  return Dump(json);
}

std::string ToJson(const BenchReport& report) {
  Json devices = Json::array();
  for (const auto& [properties, transfers] : report.devices) {
    Json device = DeviceIdentity(devices.size(), properties);
    for (const TransferResult& result : transfers) {
      device["transfers"].push_back(TransferJson(result));
    }
    devices.push_back(device);
  }
  return Dump({{"repeats", report.repeats},
               {"bytes_verified", report.bytes_verified},
               {"devices", devices}});
}

std::string ToJson(const LoadResult& result) {
  Json devices = Json::array();
  for (const auto& [properties, count, bytes] : result.devices) {
    Json device = DeviceIdentity(devices.size(), properties);
    device["tensors"] = count;
    device["bytes"] = bytes;
    devices.push_back(device);
  }
  Json tensors = Json::array();
  for (const auto& [name, tensor, sha256] : result.tensors) {
    tensors.push_back({{"name", name},
                       {"dtype", tensor.dtype()},
                       {"shape", tensor.shape()},
                       {"bytes", tensor.bytes()},
                       {"device", tensor.device()}});
    if (!sha256.empty()) tensors.back()["sha256"] = sha256;
  }
  return Dump({{"path", result.path},
               {"bytes", result.bytes},
               {"seconds", result.seconds},
               {"devices", std::move(devices)},
               {"tensors", std::move(tensors)}});
}

std::string ToJson(const HoldersResult& result) {
  return Dump({{"holders", HolderRows(result)}});
}

std::string ToJson(const ServeResult& result) {
  return Dump({{"address", result.address},
               {"devices", result.devices},
               {"metrics", result.metrics}},
              kOneLine);
}

std::string ToJson(const std::vector<NodeStats>& nodes) {
  Json rows = Json::array();
  for (const NodeStats& node : nodes) {
    Json devices = Json::array();
    for (const auto& [index, properties, load, memory] : node.devices) {
      Json device = DeviceIdentity(index, properties);
      AddLoad(load, device);
      device["buffers"] = memory.buffers.current;
      device["allocated_bytes"] = memory.allocated_bytes.current;
      device["spill_moves_out"] = memory.spill.moves_out;
      device["spill_moves_in"] = memory.spill.moves_in;
      device["spill_wait_seconds"] =
          static_cast<double>(memory.spill.wait_nanoseconds) / 1e9;
      devices.push_back(device);
    }
    rows.push_back({{"address", node.address},
                    {"up", node.status.ok()},
                    {"reason", std::string{node.status.message()}},
                    {"clients", node.clients},
                    {"devices", devices},
                    {"holders", HolderRows({{}, node.holders})}});
  }
  return Dump({{"nodes", rows}}, kOneLine);
}

}  // namespace berth::cli
