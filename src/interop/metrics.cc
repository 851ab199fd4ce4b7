#include "berth/metrics.h"

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/printable.h"
#include "interop/prometheus_writer.h"
#include "service/access.h"

namespace berth {
namespace {

using internal::DeviceHandle;
using internal::DeviceHandles;
using internal::EngineCounters;
using internal::PrometheusWriter;

constexpr double kNanosecondsPerSecond = 1e9;

PrometheusWriter::Labels LabelsOf(const DeviceHandle& handle) {
  return {{"device",
           handle.info.is_host() ? "pinned" : absl::StrCat(handle.info.index)}};
}

// Adds a metric with one sample for each of `devices`.
void AddEach(PrometheusWriter& page, DeviceHandles devices, const char* name,
             const char* type, const char* help,
             absl::FunctionRef<uint64_t(size_t index)> value) {
  page.Begin(name, type, help);
  for (size_t i = 0; i < devices.size(); ++i)
    page.Add(LabelsOf(*devices[i]), value(i));
}

void AddLoad(PrometheusWriter& page, DeviceHandles devices,
             const std::vector<DeviceState>& states) {
  page.Begin("device_info", "gauge", "What each device is. Always 1.");
  for (const std::shared_ptr<DeviceHandle>& device : devices) {
    const DeviceProperties& own = device->info.processor->properties();
    page.Add({LabelsOf(*device).front(),
              {"backend", own.backend},
              {"ordinal", absl::StrCat(own.ordinal)},
              {"name", own.name},
              {"uuid", own.uuid}},
             1);
  }

  page.Begin("device_health", "gauge",
             "1 for the state that the device is in.");
  for (size_t i = 0; i < devices.size(); ++i) {
    for (const auto& [health, name] : {std::pair{Health::kHealthy, "healthy"},
                                       {Health::kDraining, "draining"},
                                       {Health::kStalled, "stalled"},
                                       {Health::kFailed, "failed"}}) {
      page.Add({LabelsOf(*devices[i]).front(), {"state", name}},
               states[i].load.health == health ? 1 : 0);
    }
  }
  AddEach(page, devices, "queue_depth", "gauge",
          "Requests admitted and not yet finished.",
          [&](size_t i) { return states[i].load.queue_depth; });
  AddEach(page, devices, "in_flight_bytes", "gauge",
          "The bytes of unfinished copies.",
          [&](size_t i) { return states[i].load.bytes_in_flight; });
  AddEach(page, devices, "active_streams", "gauge",
          "Berth's streams that have work in flight.",
          [&](size_t i) { return states[i].load.active_streams; });
  AddEach(page, devices, "launches", "gauge",
          "Launches that have not finished.",
          [&](size_t i) { return states[i].load.launches; });
}

void AddMemory(PrometheusWriter& page, DeviceHandles pools) {
  std::vector<MemoryStats> stats;
  for (const std::shared_ptr<DeviceHandle>& pool : pools)
    stats.push_back(pool->ReadMemoryStats());
  AddEach(page, pools, "memory_capacity_bytes", "gauge",
          "The cap on reserved memory.",
          [&](size_t i) { return stats[i].capacity_bytes; });
  AddEach(page, pools, "memory_free_bytes", "gauge",
          "What can be allocated now.",
          [&](size_t i) { return stats[i].free_bytes; });
  AddEach(page, pools, "memory_allocated_bytes", "gauge",
          "Live buffers, as stored.",
          [&](size_t i) { return stats[i].allocated_bytes.current; });
  AddEach(page, pools, "memory_reserved_bytes", "gauge",
          "Live buffers and the cache.",
          [&](size_t i) { return stats[i].reserved_bytes.current; });
  AddEach(page, pools, "memory_booked_bytes", "gauge", "Live reservations.",
          [&](size_t i) { return stats[i].booked_bytes; });
  AddEach(page, pools, "buffers", "gauge", "How many buffers are live.",
          [&](size_t i) { return stats[i].buffers.current; });
}

void AddTraffic(PrometheusWriter& page, DeviceHandles devices) {
  page.Begin("copied_bytes_total", "counter", "Bytes handed to the device.");
  for (const std::shared_ptr<DeviceHandle>& device : devices) {
    for (size_t direction = 0; direction < EngineCounters::kDirections;
         ++direction) {
      for (size_t route = 0; route < EngineCounters::kRoutes; ++route) {
        page.Add(
            {LabelsOf(*device).front(),
             {"direction",
              internal::NameOf(static_cast<backend::Direction>(direction))},
             {"route", internal::NameOf(static_cast<backend::Route>(route))}},
            device->telemetry.traffic.bytes[direction][route].value());
      }
    }
  }
  AddEach(page, devices, "staged_bytes_total", "counter",
          "Bytes that passed through pinned chunks.", [&](size_t i) {
            return devices[i]->telemetry.traffic.staged_bytes.value();
          });
  AddEach(page, devices, "file_read_bytes_total", "counter",
          "Bytes that copies asked to read from files.", [&](size_t i) {
            return devices[i]->telemetry.traffic.file_read_bytes.value();
          });
  AddEach(page, devices, "file_written_bytes_total", "counter",
          "Bytes that copies asked to write to files.", [&](size_t i) {
            return devices[i]->telemetry.traffic.file_written_bytes.value();
          });

  page.Begin("batch_pieces", "histogram",
             "Pieces in one submission, after merging.");
  for (const auto& device : devices)
    page.Add(LabelsOf(*device), device->telemetry.traffic.batch_pieces, 1);
  page.Begin("copy_latency_seconds", "histogram",
             "From the call until a copy that succeeded was over.");
  for (const auto& device : devices)
    page.Add(LabelsOf(*device), device->telemetry.traffic.copies,
             kNanosecondsPerSecond);
  page.Begin("allocation_latency_seconds", "histogram",
             "From the call until memory was granted.");
  for (const auto& device : devices)
    page.Add(LabelsOf(*device), device->telemetry.allocations,
             kNanosecondsPerSecond);
}

void AddSpilling(PrometheusWriter& page, DeviceHandles devices) {
  std::vector<SpillStats> stats;
  for (const std::shared_ptr<DeviceHandle>& device : devices)
    stats.push_back(device->spill->ReadStats(device->info.index));
  AddEach(page, devices, "memory_spillable_bytes", "gauge",
          "Pages that could be spilled now.",
          [&](size_t i) { return stats[i].spillable_bytes; });
  AddEach(page, devices, "memory_spilled_bytes", "gauge",
          "Pages whose bytes are only on the host or in a file.",
          [&](size_t i) { return stats[i].spilled_bytes; });
  AddEach(page, devices, "spill_host_bytes", "gauge",
          "Host memory that holds copies of spillable pages.",
          [&](size_t i) { return stats[i].host_bytes; });
  const auto add_each_way = [&](const char* name, const char* help,
                                uint64_t SpillStats::*out,
                                uint64_t SpillStats::*in) {
    page.Begin(name, "counter", help);
    for (size_t i = 0; i < devices.size(); ++i) {
      const auto device = LabelsOf(*devices[i]).front();
      page.Add({device, {"direction", "out"}}, stats[i].*out);
      page.Add({device, {"direction", "in"}}, stats[i].*in);
    }
  };
  add_each_way("spill_moves_total",
               "Runs of pages that left the device, or came back.",
               &SpillStats::moves_out, &SpillStats::moves_in);
  add_each_way("spill_copied_bytes_total", "Bytes that those moves copied.",
               &SpillStats::copied_out_bytes, &SpillStats::copied_in_bytes);
  page.Begin("spill_wait_seconds", "histogram",
             "How long requests waited for moves, or for room to move into.");
  for (const auto& device : devices) {
    page.Add(LabelsOf(*device),
             device->spill->counters(device->info.index).waits,
             kNanosecondsPerSecond);
  }
}

void AddQueues(PrometheusWriter& page, const internal::Runtime& runtime) {
  page.Begin("pending_allocations", "gauge",
             "Allocations admitted and not yet answered.");
  for (const DeviceHandle* pool : {&runtime.device(0), runtime.host().get()}) {
    const char* const memory = pool->info.is_host() ? "pinned" : "device";
    page.Add({{"memory", memory}, {"may_wait", "false"}},
             pool->placement->immediate.depth());
    page.Add({{"memory", memory}, {"may_wait", "true"}},
             pool->placement->waiting.depth());
  }
  page.Begin("pending_checkpoint_requests", "gauge",
             "Loads and saves admitted and not yet answered.");
  page.Add({}, runtime.checkpoint_requests().depth());
  page.Begin("pending_spill_requests", "gauge",
             "MakeResident, Spill and Discard requests admitted and not yet "
             "answered.");
  const internal::SpillHandle& spill = *runtime.spill().handle;
  page.Add({{"may_wait", "false"}}, spill.immediate.depth());
  page.Add({{"may_wait", "true"}}, spill.waiting.depth());
  const internal::CallbackRunner& callbacks = *runtime.admission().callbacks();
  page.Begin("pending_callbacks", "gauge",
             "Callbacks that are due and have not ended.");
  page.Add({}, callbacks.backlog());
  page.Begin("refusals_total", "counter",
             "Requests that were answered with an error.");
  for (size_t i = 0; i < internal::ErrorCounters::kReasons.size(); ++i) {
    page.Add({{"reason", internal::ErrorCounters::kReasons[i]}},
             callbacks.refusals->count(i));
  }
  page.Begin("unread_failures_total", "counter",
             "Requests that failed, and whose future was detached or dropped.");
  page.Add({}, callbacks.refusals->unread());
}

// Escapes bytes that are not UTF-8, which would make Prometheus reject the
// page. Backslashes are escaped too, so that no two names give the same label.
std::string TenantLabel(const std::string& name) {
  return internal::Printable(absl::StrReplaceAll(name, {{"\\", "\\\\"}}));
}

void AddTenants(PrometheusWriter& page, const internal::Runtime& runtime) {
  using internal::HolderTable;
  using internal::TenantCounters;
  TenantCounters& counters = runtime.device(0).placement->tenants;
  for (const std::shared_ptr<DeviceHandle>& device : runtime.devices()) {
    const auto largest = device->pool.ReadHolders([](const HolderTable& table) {
      return table.LargestTenants(TenantCounters::kMostTenants);
    });
    for (const internal::NamedBytes& tenant : largest)
      counters.List(tenant.name);
  }
  const TenantCounters::Table tenants = counters.Read();
  std::map<std::string_view, uint64_t> bytes;
  for (const auto& [name, counts] : tenants.listed) bytes[name] = 0;
  uint64_t unlisted_bytes = 0;
  for (const std::shared_ptr<DeviceHandle>& device : runtime.devices()) {
    unlisted_bytes += device->pool.ReadHolders([&](const HolderTable& table) {
      uint64_t rest = table.total_bytes();
      for (auto& [name, sum] : bytes) {
        const uint64_t held = table.BytesOf(name);
        sum += held;
        rest -= held;
      }
      return rest;
    });
  }
  const auto add_unlisted = [&](uint64_t value) {
    if (tenants.listed.size() == TenantCounters::kMostTenants)
      page.Add({{"unlisted", "true"}}, value);
  };

  page.Begin("tenant_bytes", "gauge",
             "The device memory of a tenant's buffers and reservations.");
  for (const auto& [name, counts] : tenants.listed)
    page.Add({{"tenant", TenantLabel(name)}}, bytes[name]);
  add_unlisted(unlisted_bytes);
  page.Begin("tenant_quota_bytes", "gauge", "A tenant's quota, if it has one.");
  for (const auto& [name, counts] : tenants.listed) {
    if (const auto tenant = runtime.TenantWithQuota(name))
      page.Add({{"tenant", TenantLabel(name)}}, *tenant->quota_bytes);
  }
  const auto add_counter = [&](const char* metric, const char* help,
                               uint64_t TenantCounters::Counts::*count) {
    page.Begin(metric, "counter", help);
    for (const auto& [name, counts] : tenants.listed)
      page.Add({{"tenant", TenantLabel(name)}}, counts.*count);
    add_unlisted(tenants.unlisted.*count);
  };
  add_counter("tenant_refusals_total",
              "A tenant's allocations that found no room or were over quota.",
              &TenantCounters::Counts::refusals);
  add_counter("tenant_waits_total",
              "A tenant's allocations that had to wait for memory.",
              &TenantCounters::Counts::waits);
}

}  // namespace

std::string PrometheusMetrics(const Service& service) {
  const auto& runtime = internal::Access::RuntimeOf(service);
  if (runtime == nullptr || runtime->forked()) return "";
  std::vector pools(runtime->devices().begin(), runtime->devices().end());
  pools.push_back(runtime->host());

  PrometheusWriter page;
  AddLoad(page, runtime->devices(), service.Health());
  AddMemory(page, pools);
  AddTraffic(page, runtime->devices());
  AddSpilling(page, runtime->devices());
  AddQueues(page, *runtime);
  AddTenants(page, *runtime);
  return std::move(page).Take();
}

}  // namespace berth
