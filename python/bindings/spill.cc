// Residencies, and spilling by hand.

#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "berth/internal/tensor.h"
#include "berth/residency.h"
#include "bindings/buffer.h"
#include "bindings/future.h"
#include "bindings/module.h"
#include "bindings/streams.h"
#include "core/block.h"

namespace berth::python {
namespace {

// Python code leaves a `with` block while its kernels are still running. So on
// a GPU the residency lasts until all the work queued at its release is done.
class PyResidency {
 public:
  PyResidency(Residency residency, const Service& service,
              const std::set<int>& devices)
      : held_(Held{std::move(residency), {}}) {
    for (const int device : devices) {
      held_->for_queued_work.push_back(ValueOrRaise(internal::OutlastQueuedWork(
          service.device(device),
          std::make_shared<Residency>(held_->residency))));
    }
  }

  void Release() { held_.reset(); }

  void CheckHeld() const {
    if (held_.get() == nullptr)
      RaiseStatus(
          absl::FailedPreconditionError("the residency has been released"));
  }

  void RecordUse(const StreamArgument& stream) const {
    const StreamView view = ToStreamView("stream", stream);
    CheckHeld();
    CallBlocking([residency = held_->residency, view] {
      return residency.RecordUse(view);
    });
  }

 private:
  struct Held {
    Residency residency;
    std::vector<Owner> for_queued_work;
  };

  BlockingHandle<Held> held_;
};

FutureOf<PyResidency> MakeResident(const ServiceRef& service,
                                   const BuffersArgument& reads,
                                   const BuffersArgument& writes, double wait,
                                   int priority) {
  const std::vector<Bytes> read = ToBufferList("reads", reads, false);
  const std::vector<Bytes> written = ToBufferList("writes", writes, true);
  const ResidencyOptions options = {ToDuration("wait", wait), priority};
  std::set<int> devices;
  for (const std::vector<Bytes>* list : {&read, &written}) {
    for (const Bytes& buffer : *list) {
      if (ViewOf(buffer).block()->is_spillable())
        devices.insert(buffer.device());
    }
  }
  return ToPython(WithoutGil([&] {
                    return service.get().MakeResident(
                        ToHandles<AnyBuffer>(read),
                        ToHandles<WritableBuffer>(written), options);
                  }),
                  service,
                  [&service = service.get(), devices](Residency residency) {
                    return PyResidency(std::move(residency), service, devices);
                  });
}

}  // namespace

void BindSpilling(nb::module_& module, SharedClasses& classes) {
  nb::class_<PyResidency>(
      module, "Residency",
      "Keeps spillable buffers on their devices. Use it in a `with` block.")
      .def("release", &PyResidency::Release,
           "Lets the buffers be spilled, once the work that is now queued on "
           "their GPUs has finished.")
      .def("record_use", &PyResidency::RecordUse, "stream"_a,
           "Keeps the buffers resident until the work now on `stream` has "
           "finished. "
           "Only a cpu device's streams need this.")
      .def(
          "__enter__",
          [](nb::pointer_and_handle<PyResidency> self) {
            self.p->CheckHeld();
            return self.h;
          },
          nb::sig("def __enter__(self) -> typing.Self"))
      .def(
          "__exit__",
          [](PyResidency& self, const nb::args& /*exception*/) {
            self.Release();
          },
          nb::sig("def __exit__(self, *exception: object) -> None"));

  classes.service
      .def("make_resident", MakeResident, "reads"_a = nb::tuple(),
           "writes"_a = nb::tuple(), nb::kw_only(), "wait"_a = 0.0,
           "priority"_a = 0,
           "Brings spillable buffers back to their devices: all of them or "
           "none.\n\n"
           "List every buffer that you will write in `writes`, or the write "
           "can be lost. "
           "`wait` is how long to wait for memory that other residencies hold.")
      .def(
          "spill",
          [](const ServiceRef& self, const BuffersArgument& buffers) {
            const auto list =
                ToHandles<AnyBuffer>(ToBufferList("buffers", buffers, false));
            return ToPython(WithoutGil([&] { return self.get().Spill(list); }),
                            self);
          },
          "buffers"_a,
          "Moves spillable buffers off their devices, once their residencies "
          "and "
          "exported tensors are gone, and returns the memory to the driver.")
      .def(
          "discard",
          [](const ServiceRef& self, const BuffersArgument& buffers) {
            const auto list = ToHandles<WritableBuffer>(
                ToBufferList("buffers", buffers, true));
            return ToPython(
                WithoutGil([&] { return self.get().Discard(list); }), self);
          },
          "buffers"_a,
          "Like spill, but the bytes are not kept, and read as zeros "
          "afterwards.");
}

}  // namespace berth::python
