// What devices report: properties, load, memory statistics and metrics.

#include <array>
#include <filesystem>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "berth/metrics.h"
#include "berth/recorder.h"
#include "bindings/future.h"
#include "bindings/module.h"
#include "bindings/record.h"
#include "bindings/service.h"

namespace berth::python {
namespace {

// Each list is in the order of its enum.
constexpr std::array kHealthNames = {"healthy", "failed", "draining",
                                     "stalled"};
constexpr std::array kMemoryKindNames = {"ordinary", "pinned", "device"};
constexpr std::array kSupportNames = {"none", "emulated", "native"};
constexpr std::array kDTypeNames = {
    "bool",     "int8",    "int16",   "int32",     "int64",
    "uint8",    "uint16",  "uint32",  "uint64",    "float16",
    "bfloat16", "float32", "float64", "complex64", "complex128"};

template <typename Names, typename Enum>
const char* NameOf(const Names& names, Enum value) {
  return names.at(static_cast<size_t>(value));
}

template <typename Record>
std::pair<int, int> ComputeCapabilityOf(const Record& record) {
  return {record.compute_capability.major, record.compute_capability.minor};
}

void BindProperties(nb::module_& module) {
  auto capabilities = BindRecord<Capabilities>(
      module, "Capabilities", "What a device and its driver can do.");
  for (const auto& [name, member] : {
           std::pair("virtual_memory", &Capabilities::virtual_memory),
           std::pair("pinned_virtual_memory",
                     &Capabilities::pinned_virtual_memory),
           std::pair("batch_copy", &Capabilities::batch_copy),
           std::pair("copy_kernel", &Capabilities::copy_kernel),
           std::pair("shareable_memory", &Capabilities::shareable_memory),
           std::pair("streams", &Capabilities::streams),
           std::pair("host_addressable", &Capabilities::host_addressable),
           std::pair("graphs", &Capabilities::graphs),
           std::pair("uniform_fill", &Capabilities::uniform_fill),
           std::pair("pinning", &Capabilities::pinning),
           std::pair("read_only_pinning", &Capabilities::read_only_pinning),
           std::pair("peer_access", &Capabilities::peer_access),
           std::pair("gpudirect_rdma", &Capabilities::gpudirect_rdma),
           std::pair("gpudirect_storage", &Capabilities::gpudirect_storage),
           std::pair("registrable_pooled", &Capabilities::registrable_pooled),
           std::pair("registrable_shareable",
                     &Capabilities::registrable_shareable),
           std::pair("registrable_dedicated",
                     &Capabilities::registrable_dedicated),
           std::pair("coherent_host_memory",
                     &Capabilities::coherent_host_memory),
       }) {
    capabilities.def_ro(name, member);
  }
  capabilities
      .def_ro("off_reasons", &Capabilities::off_reasons,
              "Why features are off.")
      .def_prop_ro(
          "dtypes",
          [](const Capabilities& self) {
            std::map<std::string, std::string> dtypes;
            for (const auto& [dtype, support] : self.dtypes)
              dtypes[NameOf(kDTypeNames, dtype)] =
                  NameOf(kSupportNames, support);
            return dtypes;
          },
          "How the device computes with each dtype: \"native\", \"emulated\" "
          "or \"none\".");

  BindRecord<DeviceProperties>(module, "DeviceProperties",
                               "The fixed facts of a device's hardware.")
      .def_ro("backend", &DeviceProperties::backend)
      .def_ro("ordinal", &DeviceProperties::ordinal,
              "The driver's number for the device.")
      .def_ro("name", &DeviceProperties::name)
      .def_ro("uuid", &DeviceProperties::uuid)
      .def_ro("pci_address", &DeviceProperties::pci_address)
      .def_ro("numa_node", &DeviceProperties::numa_node)
      .def_ro("multiprocessors", &DeviceProperties::multiprocessors)
      .def_prop_ro("compute_capability", ComputeCapabilityOf<DeviceProperties>)
      .def_ro("physical_bytes", &DeviceProperties::physical_bytes)
      .def_ro("capabilities", &DeviceProperties::capabilities);
  BindRecord<PointerInfo>(module, "PointerInfo",
                          "What Service.locate knows of an address.")
      .def_prop_ro(
          "kind",
          [](const PointerInfo& self) {
            return NameOf(kMemoryKindNames, self.kind);
          },
          "\"ordinary\", \"pinned\" or \"device\".")
      .def_ro("ours", &PointerInfo::ours,
              "Whether the service allocated or pinned the memory.")
      .def_ro("device", &PointerInfo::device)
      .def_ro("backend", &PointerInfo::backend)
      .def_ro("ordinal", &PointerInfo::ordinal);
}

void BindLoad(nb::module_& module) {
  BindRecord<DeviceLoad>(module, "DeviceLoad",
                         "A device's memory and unfinished work.")
      .def_ro("free_bytes", &DeviceLoad::free_bytes,
              "What can be allocated now, cached pages included.")
      .def_ro("total_bytes", &DeviceLoad::total_bytes)
      .def_ro("spillable_bytes", &DeviceLoad::spillable_bytes,
              "What could be spilled now.")
      .def_ro("spilled_bytes", &DeviceLoad::spilled_bytes)
      .def_ro("active_streams", &DeviceLoad::active_streams)
      .def_ro("launches", &DeviceLoad::launches,
              "The launches that have not finished.")
      .def_ro("queue_depth", &DeviceLoad::queue_depth,
              "The requests that have not finished.")
      .def_ro("bytes_in_flight", &DeviceLoad::bytes_in_flight)
      .def_prop_ro("compute_capability", ComputeCapabilityOf<DeviceLoad>)
      .def_prop_ro(
          "health",
          [](const DeviceLoad& self) {
            return NameOf(kHealthNames, self.health);
          },
          "\"healthy\", \"draining\", \"stalled\" or \"failed\".")
      .def_prop_ro(
          "taken_at",
          [](const DeviceLoad& self) {
            return absl::ToDoubleSeconds(self.taken_at - absl::UnixEpoch());
          },
          "When the load was read, as time.time() gives it.");
  BindRecord<DeviceState>(module, "DeviceState",
                          "A device's load, with the reason for its health.")
      .def_ro("load", &DeviceState::load)
      .def_prop_ro(
          "cause",
          [](const DeviceState& self) { return ErrorOrNone(self.cause); },
          "The error that allocations get, or None if the device is healthy.")
      .def_ro("restart_needed", &DeviceState::restart_needed);
}

void BindMemoryStats(nb::module_& module) {
  BindRecord<Gauge>(module, "Gauge", "A statistic that can rise and fall.")
      .def_ro("current", &Gauge::current)
      .def_ro("peak", &Gauge::peak)
      .def_ro("accumulated", &Gauge::accumulated, "The sum of all increases.")
      .def_ro("freed", &Gauge::freed, "The sum of all decreases.");
  BindRecord<SpillStats>(module, "SpillStats",
                         "Statistics of a device's spillable buffers.")
      .def_ro("spillable_bytes", &SpillStats::spillable_bytes)
      .def_ro("spilled_bytes", &SpillStats::spilled_bytes)
      .def_ro("host_bytes", &SpillStats::host_bytes)
      .def_ro("moves_out", &SpillStats::moves_out)
      .def_ro("moves_in", &SpillStats::moves_in)
      .def_ro("copied_out_bytes", &SpillStats::copied_out_bytes)
      .def_ro("copied_in_bytes", &SpillStats::copied_in_bytes)
      .def_ro("waits", &SpillStats::waits)
      .def_ro("wait_nanoseconds", &SpillStats::wait_nanoseconds);
  BindRecord<MemoryStats>(
      module, "MemoryStats",
      "Statistics of a device's heap, or of the pinned pool.")
      .def_ro("requested_bytes", &MemoryStats::requested_bytes,
              "Live buffers, at their requested sizes.")
      .def_ro("allocated_bytes", &MemoryStats::allocated_bytes,
              "Live buffers, after rounding.")
      .def_ro("reserved_bytes", &MemoryStats::reserved_bytes,
              "Live buffers and the cache.")
      .def_ro("buffers", &MemoryStats::buffers)
      .def_ro("segments", &MemoryStats::segments)
      .def_ro("capacity_bytes", &MemoryStats::capacity_bytes)
      .def_ro("free_bytes", &MemoryStats::free_bytes)
      .def_ro("booked_bytes", &MemoryStats::booked_bytes,
              "What reservations have set aside.")
      .def_ro("largest_free_range_bytes",
              &MemoryStats::largest_free_range_bytes)
      .def_ro("refusals", &MemoryStats::refusals)
      .def_ro("spill", &MemoryStats::spill)
      .def("flatten", Flatten,
           "Every statistic by name, with PyTorch's names where it has them.");
  BindRecord<LiveBuffer>(module, "LiveBuffer",
                         "A buffer or reservation that has not been freed.")
      .def_prop_ro("address",
                   [](const LiveBuffer& self) {
                     return reinterpret_cast<uintptr_t>(self.data);
                   })
      .def_ro("bytes", &LiveBuffer::bytes)
      .def_ro("allocated_bytes", &LiveBuffer::allocated_bytes)
      .def_prop_ro("label",
                   [](const LiveBuffer& self) { return ToText(self.label); })
      .def_prop_ro("tenant",
                   [](const LiveBuffer& self) { return ToText(self.tenant); })
      .def_ro("dropped", &LiveBuffer::dropped,
              "Whether only unfinished copies hold the buffer.")
      .def_ro("spillable_bytes", &LiveBuffer::spillable_bytes)
      .def_ro("spilled_bytes", &LiveBuffer::spilled_bytes);
}

// These wrap a request that takes no argument.
template <typename T>
auto Query(Future<T> (Service::*request)() const) {
  return [request](const ServiceRef& self) {
    return ToPython(WithoutGil([&] { return (self.get().*request)(); }), self);
  };
}
template <typename T>
auto Query(Future<T> (Device::*request)() const) {
  return [request](const PyDevice& self) {
    return ToPython(WithoutGil([&] { return (self.get().*request)(); }),
                    self.service);
  };
}

struct PySubscription {
  void Traverse(GcVisitor& visit) const {
    visit(service);
    callback->Traverse(visit);
  }
  void DropCallbacks() const { callback->Clear(); }
  void Close() {
    subscription.reset();
    DropCallbacks();
  }

  ServiceRef service;
  std::shared_ptr<Callback> callback;
  BlockingHandle<Subscription> subscription;
};

PySubscription Subscribe(
    const ServiceRef& service,
    const Annotated<"collections.abc.Callable[[list[DeviceState]], object]">&
        function) {
  const auto callback = Callback::Of("callback", function);
  return {service, callback, BlockingHandle<Subscription>(CallBlocking([&] {
            return service.get().Subscribe(
                [callback](std::span<const DeviceState> states) {
                  callback->RunAndReport([&](nb::handle call) {
                    call(std::vector(states.begin(), states.end()));
                  });
                });
          }))};
}

class PyRecorder {
 public:
  PyRecorder(const ServiceRef& service, const std::filesystem::path& path)
      : recorder_(CallBlocking(
            [&] { return Recorder::Start(service.get(), path); })) {}

  // Unset after the first call. Taking the recorder keeps other threads off it.
  std::optional<uint64_t> Stop() {
    const BlockingHandle<Recorder> recorder = std::move(recorder_);
    if (recorder.get() == nullptr) return std::nullopt;
    return CallBlocking([&] { return recorder->Stop(); });
  }

 private:
  BlockingHandle<Recorder> recorder_;
};

void BindObservers(nb::module_& module, SharedClasses& classes) {
  const auto enter = [](nb::handle self) { return self; };
  const nb::sig enter_signature("def __enter__(self) -> typing.Self");
  const nb::sig exit_signature(
      "def __exit__(self, *exception: object) -> None");
  nb::class_<PySubscription>(module, "Subscription", GcSlots<PySubscription>(),
                             "Keeps the callbacks of Service.subscribe coming.")
      .def("close", &PySubscription::Close,
           "Stops the callbacks, as dropping the subscription or leaving its "
           "`with` block does.")
      .def("__enter__", enter, enter_signature)
      .def(
          "__exit__",
          [](PySubscription& self, const nb::args& /*exception*/) {
            self.Close();
          },
          exit_signature);
  classes.service.def("subscribe", Subscribe, "callback"_a,
                      "Calls `callback` with the result of health(), on a "
                      "thread of its own: now, and after each change.");

  nb::class_<PyRecorder>(
      module, "Recorder", nb::is_weak_referenceable(),
      "Writes a service's allocations to a trace that berth.simulate reads.")
      .def(
          "__init__",
          [](nb::pointer_and_handle<PyRecorder> self, const ServiceRef& service,
             const std::filesystem::path& path) {
            new (self.p) PyRecorder(service, path);
            CloseAtExit(self.h, "stop");
          },
          "service"_a, "path"_a, "Starts recording to a new file.")
      .def("stop", &PyRecorder::Stop,
           "Completes the file, and returns its number of rows. None if it has "
           "stopped already.")
      .def("__enter__", enter, enter_signature)
      .def(
          "__exit__",
          [](PyRecorder& self, const nb::args& /*exception*/) { self.Stop(); },
          exit_signature);
}

}  // namespace

void BindStatistics(nb::module_& module, SharedClasses& classes) {
  BindProperties(module);
  BindLoad(module);
  BindMemoryStats(module);
  BindObservers(module, classes);

  classes.device
      .def_prop_ro(
          "properties",
          [](const PyDevice& self) {
            return DeviceProperties(self.get().properties());
          },
          nb::rv_policy::move, "The fixed facts of the device's hardware.")
      .def(
          "health", [](const PyDevice& self) { return self.get().Health(); },
          "The latest load and health. Sends no request.")
      .def("stats", Query(&Device::Stats), "The device's current load.")
      .def("memory_stats", Query(&Device::MemoryStats),
           "The statistics of the device's allocator.")
      .def("snapshot", Query(&Device::Snapshot),
           "The live buffers and reservations, for finding leaks.")
      .def("reset_peak_stats", Query(&Device::ResetPeakStats),
           "Sets each peak to its current value.")
      .def("reset_accumulated_stats", Query(&Device::ResetAccumulatedStats),
           "Zeroes the refusals, and the sums of increases and decreases.")
      .def("empty_cache", Query(&Device::EmptyCache),
           "Returns unused cached pages to the driver.");

  classes.service
      .def(
          "health",
          [](const PyService& self) { return self.service().Health(); },
          "Device.health of each device.")
      .def(
          "locate",
          [](const PyService& self, uintptr_t address) {
            return CallBlocking([&] {
              return self.service().Locate(
                  reinterpret_cast<const void*>(address));
            });
          },
          "address"_a,
          "What kind of memory is at an address, and which device has it.")
      .def("host_memory_stats", Query(&Service::HostMemoryStats),
           "Device.memory_stats, for the pinned pool.")
      .def("host_snapshot", Query(&Service::HostSnapshot),
           "Device.snapshot, for the pinned pool.")
      .def("reset_host_peak_stats", Query(&Service::ResetHostPeakStats),
           "Device.reset_peak_stats, for the pinned pool.")
      .def("reset_host_accumulated_stats",
           Query(&Service::ResetHostAccumulatedStats),
           "Device.reset_accumulated_stats, for the pinned pool.")
      .def("empty_host_cache", Query(&Service::EmptyHostCache),
           "Device.empty_cache, for the pinned pool.");
  module.attr("PROMETHEUS_CONTENT_TYPE") = kPrometheusContentType;
  module.def(
      "prometheus_metrics",
      [](const PyService& service) {
        return ToText(
            WithoutGil([&] { return PrometheusMetrics(service.service()); }));
      },
      "service"_a, "The service's metrics, in Prometheus's text format.");
}

}  // namespace berth::python
