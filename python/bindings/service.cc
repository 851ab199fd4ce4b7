// Starting and stopping a service, and finding its devices.

#include "bindings/service.h"

#include <string>

#include "absl/time/clock.h"
#include "bindings/future.h"
#include "bindings/module.h"
#include "bindings/options.h"
#include "core/status_macros.h"
#include "core/weak_list.h"
#include "service/access.h"
#include "service/process_exit.h"

namespace berth::python {
namespace {

internal::WeakList<internal::Runtime>& StartedServices() {
  return internal::WeakList<internal::Runtime>::Get<PyService>();
}

// The long part of Shutdown, in a form that Ctrl-C can end.
absl::Status AwaitRequests(internal::Runtime& runtime, absl::Time deadline) {
  if (runtime.forked() || runtime.OwnsThisThread()) return absl::OkStatus();
  runtime.BeginShutdown(deadline);
  return PollUntil([&] {
    return !runtime.HasRequests() || runtime.has_given_up() ||
           absl::Now() >= deadline;
  });
}

PyDevice DeviceAt(const ServiceRef& service, int index) {
  const int count = service.get().device_count();
  if (index < 0 || index >= count) {
    RaiseStatus(absl::OutOfRangeError(absl::StrFormat(
        "there is no device %d: the service has %d", index, count)));
  }
  return {service, index};
}

}  // namespace

PyService::PyService(const std::string& devices, nb::kwargs options)
    : own_([&] {
        Keywords keywords(std::move(options));
        Options read = ReadServiceOptions(keywords, callbacks_);
        keywords.CheckAllRead();
        read.devices = devices;
        return CallBlocking([&] { return Service::Start(read); });
      }()),
      service_(own_.get()) {
  ShutDownAtPythonExit(*service_);
}

void PyService::Shutdown(std::optional<double> deadline) {
  if (is_borrowed() || in_policy) {
    RaiseStatus(absl::FailedPreconditionError(
        in_policy ? "a policy cannot shut a service down"
                  : "this service belongs to the process or to a ClusterNode"));
  }
  const absl::Time by = ToDeadline(deadline);
  CallBlocking([&] {
    BERTH_RETURN_IF_ERROR(
        AwaitRequests(*internal::Access::RuntimeOf(*own_), by));
    const absl::Status stopped = own_->Shutdown(by);
    // As in C++, only a call with a deadline reports on the shutdown.
    return deadline ? stopped : absl::OkStatus();
  });
  callbacks_.Clear();
  ReleasePending();
}

bool IsSameService(nb::handle owner, const ServiceRef& service) {
  using internal::Access;
  return ServiceRef::check_(owner) &&
         &Access::RuntimeOf(nb::borrow<ServiceRef>(owner).get()) ==
             &Access::RuntimeOf(service.get());
}

int ToDeviceIndex(const char* what, nb::handle device, nb::handle owner) {
  if (!nb::isinstance<PyDevice>(device))
    return static_cast<int>(ToInteger(what, device, 0, INT32_MAX));
  const auto& given = nb::cast<const PyDevice&>(device);
  if (!IsSameService(owner, given.service))
    RaiseInvalid("%s: the device belongs to another service", what);
  return given.index;
}

void ShutDownAtPythonExit(const Service& service) {
  StartedServices().Add(internal::Access::RuntimeOf(service));
}

void ShutDownServicesForExit() {
  WithoutGil([] { internal::ShutDownForExit(StartedServices().TakeAll()); });
}

SharedClasses BindService(nb::module_& module) {
  SharedClasses classes = {
      nb::class_<PyService>(
          module, "Service", nb::is_weak_referenceable(), GcSlots<PyService>(),
          "Allocates, places and copies memory on a set of devices.\n\n"
          "Any thread may use a service. It runs until shutdown(), the end of "
          "its `with` block, or until it and its buffers and futures are "
          "gone."),
      nb::class_<PyDevice>(module, "Device", GcSlots<PyDevice>(),
                           "One device of a service.")};

  classes.service
      .def(nb::init<const std::string&, nb::kwargs>(), "devices"_a = "cuda",
           "options"_a,
           nb::sig("def __init__(self, devices: str = 'cuda', **options: "
                   "typing.Unpack[berth.typing.ServiceOptions]) -> None"),
           "Opens `devices`, such as \"auto\", \"cuda:0,cuda:2\" or "
           "\"cpu=4x1GiB\".")
      .def("shutdown", &PyService::Shutdown, "deadline"_a = nb::none(),
           "Refuses new requests, cancels those that wait for memory, and "
           "finishes the rest. Buffers keep their memory, but a spillable one "
           "can no longer be made resident.\n\n"
           "Requests that are unfinished `deadline` seconds from now are "
           "cancelled.")
      .def("__enter__", [](ServiceRef self) { return self; })
      .def(
          "__exit__",
          [](PyService& self, const nb::args& /*exception*/) {
            if (!self.is_borrowed()) self.Shutdown(std::nullopt);
          },
          nb::sig("def __exit__(self, *exception: object) -> None"))
      .def_prop_ro(
          "device_count",
          [](const PyService& self) { return self.service().device_count(); },
          "The number of devices.")
      .def_prop_ro(
          "devices",
          [](const ServiceRef& self) {
            std::vector<PyDevice> devices(self.get().device_count(), {self});
            for (int index = 0; PyDevice & device : devices)
              device.index = index++;
            return devices;
          },
          "The devices, in index order.")
      .def("device", DeviceAt, "index"_a, "The device with that index.")
      .def(
          "find_device",
          [](const ServiceRef& self, std::string_view name) {
            return PyDevice{self, CallBlocking([&] {
                                    return self.get().FindDevice(name);
                                  }).index()};
          },
          "name"_a,
          "The first device on the hardware with a name such as \"cuda:1\".")
      .def_prop_ro(
          "fallback_reason",
          [](const PyService& self) {
            return ToText(self.service().fallback_reason());
          },
          "Why \"auto\" chose the cpu back end. Empty if it did not.")
      .def("__repr__", [](const PyService& self) {
        const int count = self.service().device_count();
        return absl::StrFormat("<berth.Service with %d device%s>", count,
                               count == 1 ? "" : "s");
      });

  classes.device.def_ro("index", &PyDevice::index, "The index in the service.")
      .def_ro("service", &PyDevice::service,
              "The service that has this device.")
      .def(
          "reaches",
          [](const PyDevice& self, const PyDevice& other) {
            return WithoutGil([&] { return self.get().Reaches(other.get()); });
          },
          "other"_a,
          "Whether this device has direct access to the other's memory.")
      .def(
          "synchronize",
          [](const PyDevice& self) {
            return ToPython(self.get().Synchronize(), self.service);
          },
          "Replies once the earlier copies and launches on this device have "
          "finished. Does not wait for your own streams.")
      .def(
          "__eq__",
          [](const PyDevice& self, nb::handle other) {
            PyDevice* device = nullptr;
            return nb::try_cast(other, device) && device != nullptr &&
                   device->service.is(self.service) &&
                   device->index == self.index;
          },
          "other"_a.none())
      .def("__hash__", [](const PyDevice& self) { return self.index; })
      .def("__repr__", [](const PyDevice& self) {
        const Device device = self.get();
        return absl::StrFormat("<berth.Device %d on %s:%d>", self.index,
                               device.properties().backend,
                               device.properties().ordinal);
      });
  return classes;
}

}  // namespace berth::python
