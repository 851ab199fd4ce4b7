// What belongs to the whole process: back ends, the current device, the
// allocator hooks, the log, and exit.

#include <array>
#include <memory>
#include <string_view>

#include "berth/current.h"
#include "berth/internal/arena_adapter.h"
#include "berth/log.h"
#include "berth/registry.h"
#include "bindings/module.h"
#include "bindings/service.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "interop/process_arenas.h"
#include "service/access.h"

namespace berth::python {
namespace {

using internal::ProcessArenas;

void BindAccelerator(nb::module_& module) {
  const auto with_ordinal = [](auto function) {
    return [function](const Accelerator& self, int ordinal) {
      return CallBlocking([&] { return function(self, ordinal); });
    };
  };
  nb::class_<Accelerator>(module, "Accelerator",
                          "A back end, such as cuda or cpu. Needs no service.")
      .def_static("all", Accelerator::All,
                  "Every back end, the most preferred first.")
      .def_static(
          "find",
          [](std::string_view name) {
            return CallBlocking([&] { return Accelerator::Find(name); });
          },
          "name"_a, "The back end with a name such as \"cuda\".")
      .def_static(
          "detect", [] { return CallBlocking(Accelerator::Detect); },
          "The back end that \"auto\" selects.")
      .def_prop_ro("name", &Accelerator::name)
      .def_prop_ro("torch_device_type", &Accelerator::torch_device_type)
      .def_prop_ro("nixl_memory_type", &Accelerator::nixl_memory_type)
      .def(
          "is_available",
          [](const Accelerator& self) {
            return WithoutGil([&] { return self.is_available(); });
          },
          "Whether the driver and a device are there.")
      .def(
          "device_count",
          [](const Accelerator& self) {
            return WithoutGil([&] { return self.device_count(); });
          },
          "The number of devices that the driver reports.")
      .def(
          "current_device",
          [](const Accelerator& self) {
            return CallBlocking([&] { return CurrentDevice(self); });
          },
          "The ordinal that this thread's launches go to, as cudaGetDevice "
          "gives it.")
      .def("set_device", with_ordinal(SetDevice), "ordinal"_a,
           "As cudaSetDevice. A negative ordinal does nothing.")
      .def("exchange_device", with_ordinal(ExchangeDevice), "ordinal"_a,
           "Like set_device, and returns the previous ordinal.")
      .def("maybe_exchange_device", with_ordinal(MaybeExchangeDevice),
           "ordinal"_a, "Like exchange_device, but creates no context.")
      .def("__repr__", [](const Accelerator& self) {
        return "<berth.Accelerator " + self.name() + ">";
      });
  module.def(
      "framework_accelerator",
      [] {
        return CallBlocking([]() -> absl::StatusOr<Accelerator> {
          for (const Accelerator& backend : Accelerator::All()) {
            if (backend.name() == "opencl") continue;
            absl::Status status = backend.availability();
            if (status.ok()) return backend;
            if (!absl::IsNotFound(status)) return status;
          }
          return Accelerator::Find("cpu");
        });
      },
      "As Accelerator.detect, but never opencl, where no framework can keep a "
      "tensor.");
}

absl::Status SynchronizeStreams(const Device& device) {
  BERTH_ASSIGN_OR_RETURN(const auto handle, internal::Access::HandleOf(device));
  BERTH_ASSIGN_OR_RETURN(const auto fence, handle->CallDriver([&] {
    return handle->info.processor->CaptureAll();
  }));
  absl::StatusOr<bool> passed = true;
  if (fence != nullptr) {
    BERTH_RETURN_IF_ERROR(PollUntil([&] {
      passed = handle->CallDriver([&] { return fence->Passed(); });
      return passed.value_or(true);
    }));
  }
  return passed.status();
}

// One allocation from the hooks, which is freed with this object.
class HookMemory {
 public:
  using Reuse = ProcessArenas::Reuse;

  HookMemory(int gpu, size_t bytes, uintptr_t stream, bool stream_ordered)
      : gpu_(gpu),
        stream_(reinterpret_cast<CUstream_st*>(stream)),
        reuse_(stream_ordered ? Reuse::kInStreamOrder : Reuse::kAfterAllWork),
        data_(CallBlocking([&] {
          return ProcessArenas::Get().Allocate(gpu_, bytes, stream_, reuse_);
        })) {}
  HookMemory(const HookMemory&) = delete;
  HookMemory& operator=(const HookMemory&) = delete;
  ~HookMemory() {
    WithoutGil([this] {
      internal::LogIfFailed(
          ProcessArenas::Get().Free(gpu_, data_, stream_, reuse_));
    });
  }

  uintptr_t address() const { return reinterpret_cast<uintptr_t>(data_); }

 private:
  const int gpu_;
  const StreamView stream_;
  const Reuse reuse_;
  void* const data_;
};

void BindHooks(nb::module_& module) {
  // From Python, the hooks' services also copy and load.
  ProcessArenas::Get().SetOptions({});
  module.def(
      "hook_service",
      [](int gpu) {
        return PyService(
            *CallBlocking([&] { return ProcessArenas::Get().ServiceOf(gpu); }),
            {});
      },
      "gpu"_a,
      "The service from which the allocator hooks take a GPU's memory.");
  module.def(
      "process_service",
      [](const std::string& devices) {
        const auto* const service = new Service(
            CallBlocking([&] { return Service::Start({.devices = devices}); }));
        ShutDownAtPythonExit(*service);
        return PyService(*service, {});
      },
      "devices"_a, "Starts a service that lasts as long as the process.");
  module.def(
      "hook_unused_bytes",
      [](int gpu) {
        const Arena* const arena = ProcessArenas::Get().Find(gpu);
        return WithoutGil([&] {
          return arena == nullptr
                     ? 0
                     : internal::SaturatingSub(arena->leased_bytes(),
                                               arena->allocated_bytes());
        });
      },
      "gpu"_a, "The bytes of the hooks' slabs that no tensor has.");
  module.def(
      "empty_hook_caches",
      [] { CallBlocking([] { return ProcessArenas::Get().EmptyCaches(); }); },
      "Returns the hooks' unused memory to the driver.");
  nb::class_<HookMemory>(
      module, "HookMemory",
      "An allocation from the allocator hooks, for berth.cupy.")
      .def(nb::init<int, size_t, uintptr_t, bool>(), "gpu"_a, "size"_a,
           "stream"_a, "stream_ordered"_a)
      .def_prop_ro("address", &HookMemory::address);
}

void SetSink(
    const Annotated<"collections.abc.Callable[[int, str], object] | None">&
        sink) {
  if (sink.is_none()) return SetLogSink(nullptr);
  SetLogSink([callback = Callback::Of("sink", sink)](LogLevel level,
                                                     std::string_view message) {
    // logging.INFO, logging.WARNING and logging.ERROR.
    constexpr std::array kLevels = {20, 30, 40};
    callback->RunAndReport([&](nb::handle call) {
      call(kLevels.at(static_cast<size_t>(level)), ToText(message));
    });
  });
}

}  // namespace

void BindProcess(nb::module_& module) {
  BindAccelerator(module);
  BindHooks(module);
  module.def(
      "synchronize_streams",
      [](const PyDevice& device) {
        CallBlocking([&] { return SynchronizeStreams(device.get()); });
      },
      "device"_a,
      "Blocks until the work on every stream of the device's hardware has "
      "finished.");
  module.def("set_log_sink", SetSink, "sink"_a.none(),
             "Sends Berth's log to `sink(level, message)`, such as a "
             "logging.Logger's `log` method. "
             "None restores the default, which is standard error.");
  module.def("shut_down_services", ShutDownServicesForExit,
             "For the exit handler.");
  module.def(
      "close_interpreter",
      [] {
        SetLogSink(nullptr);
        CloseInterpreter();
      },
      "For the exit handler.");
}

}  // namespace berth::python
