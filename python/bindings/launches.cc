// The application's own work on a device: launches, graphs and random numbers.

#include <optional>
#include <string>
#include <utility>

#include "accelerator/graph_capture.h"
#include "berth/graph.h"
#include "berth/random.h"
#include "bindings/buffer.h"
#include "bindings/future.h"
#include "bindings/module.h"
#include "bindings/options.h"
#include "bindings/streams.h"

namespace berth::python {
namespace {

using LaunchArgument = Annotated<"collections.abc.Callable[[Stream], object]">;

absl::Status CallWithStream(Callback& callback, const Stream& stream) {
  return callback.Run([&](nb::handle call) {
    const nb::object result = call(PyStream(stream));
    // Its body has not run, and never will.
    if (nb::module_::import_("inspect").attr("iscoroutine")(result).is(
            Py_True)) {
      result.attr("close")();
      RaiseNamed("InvalidTypeError", "a launch cannot be an async function");
    }
  });
}

FutureOfNone Submit(const PyDevice& device, const LaunchArgument& launch,
                    const BuffersArgument& reads, const BuffersArgument& writes,
                    const PriorityArgument& priority,
                    std::optional<double> deadline, const AfterArgument& after,
                    double wait_for_room) {
  const auto callback = Callback::Of("launch", launch);
  const auto read = ToHandles<AnyBuffer>(ToBufferList("reads", reads, false));
  const auto written =
      ToHandles<WritableBuffer>(ToBufferList("writes", writes, true));
  CopyOptions options = ToCopyOptions(priority, deadline, wait_for_room);
  options.after = ToAfter(after);
  FutureOfNone future =
      ToPython(WithoutGil([&] {
                 return device.get().Submit(
                     [callback](const Stream& stream) {
                       return CallWithStream(*callback, stream);
                     },
                     read, written, options);
               }),
               device.service);
  future.set_callback(*callback);
  return future;
}

struct PyGraph {
  BlockingHandle<Graph> graph;
};

PyGraph CaptureGraph(const PyStream& stream, const BuffersArgument& buffers,
                     const LaunchArgument& record) {
  const auto callback = Callback::Of("record", record);
  const auto kept =
      ToHandles<AnyBuffer>(ToBufferList("buffers", buffers, false));
  const absl::StatusOr<Graph> graph = WithoutGil([&] {
    return Graph::Capture(*stream.stream, kept, [&](const Stream& on) {
      return CallWithStream(*callback, on);
    });
  });
  callback->Reraise();
  return {BlockingHandle<Graph>(ValueOrRaise(graph))};
}

class PyGraphCapture {
 public:
  PyGraphCapture(const PyStream& stream, const BuffersArgument& buffers) {
    const auto kept =
        ToHandles<AnyBuffer>(ToBufferList("buffers", buffers, false));
    capture_ = CallBlocking(
        [&] { return internal::GraphCapture::Begin(*stream.stream, kept); });
  }
  PyGraphCapture(const PyGraphCapture&) = delete;
  PyGraphCapture& operator=(const PyGraphCapture&) = delete;
  // Leaves the stream usable if the capture was abandoned.
  ~PyGraphCapture() {
    if (capture_) WithoutGil([this] { Finish().IgnoreError(); });
  }

  PyGraph End() {
    if (!capture_)
      RaiseStatus(absl::FailedPreconditionError("the capture has ended"));
    return {BlockingHandle<Graph>(CallBlocking([this] { return Finish(); }))};
  }

 private:
  absl::StatusOr<Graph> Finish() {
    return (*std::exchange(capture_, std::nullopt)).End();
  }

  std::optional<internal::GraphCapture> capture_;
};

struct PyGenerator {
  Generator get() const { return Generator(device.get()); }
  void Traverse(GcVisitor& visit) const { device.Traverse(visit); }

  PyDevice device;
};

FutureOfNone Uniform(const PyGenerator& self, const PyBuffer& buffer) {
  CheckWritable("the buffer", buffer.array);
  const Bytes& bytes = buffer.array.bytes;
  const std::string_view type = buffer.array.type->name;
  if (type != "float32" && type != "float64" && type != "uint32")
    RaiseInvalid("the buffer is %s, and must be float32, float64 or uint32",
                 buffer.array.Describe());
  return ToPython(WithoutGil([&] {
                    const Generator generator = self.get();
                    return type == "float32"
                               ? generator.Uniform(bytes.As<float>())
                           : type == "float64"
                               ? generator.Uniform(bytes.As<double>())
                               : generator.Uniform(bytes.As<uint32_t>());
                  }),
                  self.device.service);
}

void BindGenerator(nb::module_& module) {
  nb::class_<PyGenerator>(module, "Generator", GcSlots<PyGenerator>(),
                          "A device's Philox4x32-10 random state.")
      .def(nb::init<PyDevice>(), "device"_a)
      .def(
          "seed",
          [](const PyGenerator& self, std::optional<uint64_t> seed) {
            if (!seed) return ValueOrRaise(self.get().Seed());
            ValueOrRaise(self.get().Seed(*seed));
            return *seed;
          },
          "seed"_a = nb::none(),
          "Starts the sequence for `seed`, by default a random one, and "
          "returns the seed.")
      .def(
          "initial_seed",
          [](const PyGenerator& self) {
            return ValueOrRaise(self.get().InitialSeed());
          },
          "The seed of the current sequence.")
      .def(
          "get_state",
          [](const PyGenerator& self) {
            return ValueOrRaise(self.get().GetState()).Save();
          },
          "The state as a line of text, which later releases can load.")
      .def(
          "set_state",
          [](const PyGenerator& self, std::string_view state) {
            ValueOrRaise(
                self.get().SetState(ValueOrRaise(RandomState::Load(state))));
          },
          "state"_a, "Restores what get_state returned.")
      .def(
          "reserve",
          [](const PyGenerator& self, uint64_t words) {
            const RandomState state = ValueOrRaise(self.get().Reserve(words));
            return std::pair(state.seed, state.offset);
          },
          "words"_a,
          "Reserves 32-bit words for your own kernel, and returns (seed, "
          "offset) for curand_init.")
      .def("uniform", Uniform, "buffer"_a,
           "Fills a buffer with floats in [0, 1), or with raw words for "
           "uint32.");
}

}  // namespace

void BindLaunches(nb::module_& module, SharedClasses& classes) {
  classes.device.def(
      "submit", Submit, "launch"_a, "reads"_a = nb::tuple(),
      "writes"_a = nb::tuple(), nb::kw_only(), "priority"_a = "normal",
      "deadline"_a = nb::none(), "after"_a = nb::none(),
      "wait_for_room"_a = 0.0,
      "Calls `launch(stream)` on a worker thread, in order with the copies of "
      "`reads` and `writes`.\n\n"
      "The reply waits for the work that `launch` queues on the stream. "
      "`launch` "
      "must not wait for another request.");
  nb::class_<PyGraph>(module, "Graph",
                      "Stream work that was captured once and can be replayed.")
      .def_static("capture", CaptureGraph, "stream"_a, "buffers"_a, "record"_a,
                  "Captures what `record(stream)` queues. The graph keeps "
                  "`buffers` alive.")
      .def(
          "replay",
          [](const PyGraph& self, const PyStream& stream) {
            CallBlocking([&] { return self.graph->Replay(*stream.stream); });
          },
          "stream"_a, "Queues the captured work on `stream`.");
  nb::class_<PyGraphCapture>(
      module, "GraphCapture",
      "A capture in progress, for berth.accelerator.Graph.")
      .def(nb::init<const PyStream&, const BuffersArgument&>(), "stream"_a,
           "buffers"_a)
      .def("end", &PyGraphCapture::End,
           "Ends the capture, on the thread that began it.");
  BindGenerator(module);
}

}  // namespace berth::python
