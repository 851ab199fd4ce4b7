// Streams, events, and the calling thread's current stream.

#include "bindings/streams.h"

#include <memory>
#include <optional>
#include <vector>

#include "berth/current.h"
#include "berth/event.h"
#include "bindings/callback.h"
#include "bindings/future.h"
#include "bindings/module.h"
#include "bindings/service.h"
#include "core/status_macros.h"

namespace berth::python {
namespace {

struct PyEvent {
  BlockingHandle<Event> event;
};

void* ToHandle(const char* what, nb::handle number) {
  return reinterpret_cast<void*>(ToInteger(what, number, 0));
}

// The first of `names` that `object` has, or null. CUDA libraries differ in
// what they call things.
nb::object FirstAttribute(nb::handle object,
                          std::initializer_list<const char*> names) {
  for (const char* const name : names) {
    nb::object value = nb::getattr(object, name, nb::handle());
    if (value.is_valid()) return value;
  }
  return {};
}

// The `with` blocks of streams that this thread is in, innermost last. The
// guards are leaked if the thread ends inside one.
thread_local std::vector<StreamGuard*> entered_streams;

void Enter(const PyStream& self) {
  CallBlocking([&] {
    auto guard = std::make_unique<StreamGuard>(*self.stream);
    BERTH_RETURN_IF_ERROR(guard->status());
    entered_streams.push_back(guard.release());
    return absl::OkStatus();
  });
}

void Exit(const PyStream& /*self*/, const nb::args& /*exception*/) {
  if (entered_streams.empty())
    RaiseInvalid("this thread has entered no stream");
  WithoutGil([] { delete entered_streams.back(); });
  entered_streams.pop_back();
}

void Wait(const PyStream& self, nb::handle what) {
  if (nb::isinstance<PyFuture>(what)) {
    const auto& future = nb::cast<const PyFuture&>(what);
    return CallBlocking([&] { return future.MakeStreamWait(*self.stream); });
  }
  const After after = ToAfter(what);
  CallBlocking([&] { return self.stream->Wait(after); });
}

uintptr_t HandleOf(const PyStream& self) {
  return reinterpret_cast<uintptr_t>(self.stream->handle());
}

// AttributeError otherwise, so that no library takes a cpu stream for CUDA's.
uintptr_t CudaHandleOf(const PyStream& self) {
  if (StreamView(*self.stream).backend() != std::string_view("cuda"))
    throw nb::attribute_error("this is not a CUDA stream");
  return HandleOf(self);
}

void BindStream(nb::module_& module) {
  nb::class_<PyStream>(
      module, "Stream",
      "A stream for your own work. Inside `with stream:` it and "
      "its device are this thread's current ones.")
      .def(
          "__init__",
          [](PyStream* self, const PyDevice& device, bool high_priority) {
            new (self) PyStream(CallBlocking(
                [&] { return Stream::Create(device.get(), {high_priority}); }));
          },
          "device"_a, nb::kw_only(), "high_priority"_a = false,
          "Creates a stream that does not synchronise with the default stream.")
      .def_static(
          "wrap",
          [](const PyDevice& device,
             const Annotated<"berth.typing.StreamLike | None">& stream) {
            const StreamView view = stream.is_none()
                                        ? StreamView()
                                        : ToStreamView("stream", stream);
            return PyStream(
                CallBlocking([&] { return Stream::Wrap(device.get(), view); }),
                stream);
          },
          "device"_a, "stream"_a = nb::none(),
          "Wraps another library's stream, or by default the device's default "
          "stream.")
      .def_static(
          "current",
          [](const PyDevice& device) {
            return PyStream(
                CallBlocking([&] { return CurrentStream(device.get()); }));
          },
          "device"_a, "This thread's current stream for the device's hardware.")
      .def(
          "make_current",
          [](const PyStream& self) {
            WithoutGil([&] { SetStream(*self.stream); });
          },
          "Makes this the thread's current stream for its hardware.")
      .def(
          "__enter__",
          [](nb::pointer_and_handle<PyStream> self) {
            Enter(*self.p);
            return self.h;
          },
          nb::sig("def __enter__(self) -> typing.Self"))
      .def("__exit__", Exit,
           nb::sig("def __exit__(self, *exception: object) -> None"))
      .def_prop_ro(
          "device", [](const PyStream& self) { return self.stream->device(); },
          "The device's index in its service.")
      .def_prop_ro(
          "device_index",
          [](const PyStream& self) {
            return StreamView(*self.stream).ordinal();
          },
          "The driver's number for the device.")
      .def_prop_ro("cuda_stream", CudaHandleOf,
                   "The cudaStream_t of a GPU's stream.")
      .def(
          "__cuda_stream__",
          [](const PyStream& self) { return std::pair(0, CudaHandleOf(self)); })
      .def(
          "query",
          [](const PyStream& self) {
            return CallBlocking([&] { return self.stream->Query(); });
          },
          "Whether all work on the stream has finished.")
      .def(
          "synchronize",
          [](const PyStream& self) {
            CallBlocking([&] { return self.stream->Synchronize(); });
          },
          "Blocks until all work on the stream has finished.")
      .def("wait", Wait, "after"_a,
           nb::sig("def wait(self, after: berth.typing.After | Future[None]) "
                   "-> None"),
           "Makes later work on this stream wait for a stream, an event or a "
           "copy.")
      .def(
          "call",
          [](const PyStream& self,
             const Annotated<"collections.abc.Callable[[], object]">&
                 function) {
            const auto callback = Callback::Of("function", function);
            CallBlocking([&] {
              return self.stream->Call([callback] {
                callback->RunAndReport([](nb::handle call) { call(); });
              });
            });
          },
          "function"_a,
          "Queues a function to run on the host, in stream order. On a GPU it "
          "must not use CUDA.")
      .def(
          "__eq__",
          [](const PyStream& self, nb::handle other) {
            return nb::isinstance<PyStream>(other) &&
                   *self.stream == *nb::cast<const PyStream&>(other).stream;
          },
          "other"_a.none())
      .def("__hash__", HandleOf)
      .def("__repr__", [](const PyStream& self) {
        return absl::StrFormat("<berth.Stream %#x on device %d>",
                               HandleOf(self), self.stream->device());
      });
}

void BindEvent(nb::module_& module) {
  nb::class_<PyEvent>(
      module, "Event",
      "A point in a stream. Until it is recorded, it counts as complete.")
      .def(
          "__init__",
          [](PyEvent* self, const PyDevice& device, bool timing) {
            new (self) PyEvent{BlockingHandle<Event>(CallBlocking(
                [&] { return Event::Create(device.get(), {timing}); }))};
          },
          "device"_a, nb::kw_only(), "timing"_a = false,
          "since() needs `timing`.")
      .def(
          "record",
          [](const PyEvent& self, const StreamArgument& stream) {
            const StreamView view = ToStreamView("stream", stream);
            CallBlocking([&] { return self.event->Record(view); });
          },
          "stream"_a,
          "Records the event after the work that is now on `stream`.")
      .def(
          "query",
          [](const PyEvent& self) {
            return CallBlocking([&] { return self.event->Query(); });
          },
          "Whether the work before the latest record has finished.")
      .def(
          "synchronize",
          [](const PyEvent& self) {
            CallBlocking([&] { return self.event->Synchronize(); });
          },
          "Blocks until the work before the latest record has finished.")
      .def(
          "since",
          [](const PyEvent& self, const PyEvent& start) {
            return absl::ToDoubleSeconds(
                CallBlocking([&] { return self.event->Since(*start.event); }));
          },
          "start"_a,
          "The device's time in seconds from `start` to this event.");
}

}  // namespace

StreamView ToStreamView(const char* what, nb::handle stream) {
  if (nb::isinstance<PyStream>(stream))
    return *nb::cast<const PyStream&>(stream).stream;
  if (PyLong_CheckExact(stream.ptr()) != 0)
    return {ToHandle(what, stream), "cuda"};
  nb::object handle = FirstAttribute(
      stream, {"cuda_stream", "__cuda_stream__", "native_handle"});
  if (!handle.is_valid())
    RaiseWrongType(
        what, "a berth.Stream, another library's CUDA stream or a cudaStream_t",
        stream);
  // __cuda_stream__ is or returns (version, handle).
  if (PyCallable_Check(handle.ptr()) != 0) handle = handle();
  if (nb::isinstance<nb::tuple>(handle)) handle = nb::object(handle[1]);
  // A default stream's handle does not say which GPU's it is.
  int ordinal = -1;
  if (const nb::object index =
          FirstAttribute(stream, {"device_index", "device_id"});
      index.is_valid())
    nb::try_cast(index, ordinal);
  return {ToHandle(what, handle), "cuda", ordinal};
}

After ToAfter(nb::handle after) {
  if (after.is_none()) return {};
  if (nb::isinstance<PyEvent>(after))
    return *nb::cast<const PyEvent&>(after).event;
  if (!nb::hasattr(after, "cuda_event")) return ToStreamView("after", after);
  // PyTorch creates the event only when it is first recorded.
  void* const event = ToHandle("after", after.attr("cuda_event"));
  return event == nullptr ? After() : After::Event(event, "cuda");
}

void BindStreams(nb::module_& module) {
  BindStream(module);
  BindEvent(module);
}

}  // namespace berth::python
