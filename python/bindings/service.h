#ifndef BERTH_PYTHON_SERVICE_H_
#define BERTH_PYTHON_SERVICE_H_

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "berth/device.h"
#include "berth/service.h"
#include "bindings/arguments.h"
#include "bindings/callback.h"

namespace berth::python {

// The Python class Service.
class PyService {
 public:
  // Starts a service.
  PyService(const std::string& devices, nb::kwargs options);
  // Refers to a service that `owner`, or the process, keeps and shuts down.
  PyService(const Service& service, nb::handle owner)
      : service_(&service), owner_(nb::borrow(owner)) {}

  const Service& service() const { return *service_; }
  bool is_borrowed() const { return own_.get() == nullptr; }
  void Shutdown(std::optional<double> deadline);

  void Traverse(GcVisitor& visit) const {
    callbacks_.Traverse(visit);
    visit(owner_);
  }

 private:
  Callbacks callbacks_;
  BlockingHandle<Service> own_;
  const Service* service_ = nullptr;
  nb::object owner_;
};

// A reference to a Python Service, which keeps the service running.
class ServiceRef : public nb::object {
 public:
  // NOLINTNEXTLINE(readability-identifier-naming): nanobind's name.
  static constexpr auto Name = nb::detail::const_name<PyService>();
  static bool check_(nb::handle object) {
    return nb::isinstance<PyService>(object) && nb::inst_ready(object);
  }

  using nb::object::object;

  // Needs no GIL.
  const Service& get() const {
    return nb::inst_ptr<PyService>(*this)->service();
  }
};

// The Python class Device.
struct PyDevice {
  Device get() const { return service.get().device(index); }
  void Traverse(GcVisitor& visit) const { visit(service); }

  ServiceRef service;
  int index = 0;
};

// Whether `owner`, which is a Service or a Cluster, is `service`.
bool IsSameService(nb::handle owner, const ServiceRef& service);

// Reads an index, or one of `owner`'s Devices.
int ToDeviceIndex(const char* what, nb::handle device, nb::handle owner);

// Makes ShutDownServicesForExit shut `service` down.
void ShutDownAtPythonExit(const Service& service);
// Lets the requests of those services finish, as the C++ exit handler does.
void ShutDownServicesForExit();

}  // namespace berth::python

#endif  // BERTH_PYTHON_SERVICE_H_
