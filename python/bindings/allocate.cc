// Allocation and placement: buffers, groups, reservations and drains.

#include <string>
#include <utility>
#include <vector>

#include "bindings/buffer.h"
#include "bindings/future.h"
#include "bindings/module.h"
#include "bindings/options.h"
#include "bindings/record.h"

namespace berth::python {
namespace {

// Sends `request()` without the GIL. Its reply is a handle on one buffer.
template <typename Request>
FutureOf<PyBuffer> RequestBuffer(const ServiceRef& service,
                                 const ElementType& type, const Shape& shape,
                                 Request request) {
  return ToPython(
      WithoutGil(request), service,
      [sender = nb::handle(service), &type, shape](const auto& handle) {
        return PyBuffer(nb::borrow<ServiceRef>(sender), Bytes(ViewOf(handle)),
                        type, shape);
      });
}

// `Allocator` is Service or Device.
template <typename Allocator>
FutureOf<PyBuffer> Allocate(const ServiceRef& service,
                            const Allocator& allocator, const Layout& layout,
                            nb::kwargs keywords) {
  const AllocateKeywords options(service, std::move(keywords));
  return RequestBuffer(service, *layout.type, layout.shape, [&] {
    return allocator.template Allocate<std::byte>(layout.bytes, *options);
  });
}

FutureOf<std::vector<PyBuffer>> AllocateGroup(const ServiceRef& service,
                                              const nb::iterable& shapes,
                                              nb::handle dtype,
                                              std::string_view spread,
                                              nb::kwargs keywords) {
  const AllocateKeywords options(service, std::move(keywords));
  const Spread how = ToSpread(spread);
  std::vector<Layout> layouts;
  std::vector<size_t> bytes;
  for (const nb::handle shape : ListOfSizes(shapes))
    bytes.push_back(layouts.emplace_back(shape, dtype).bytes);
  return ToPython(
      WithoutGil([&] {
        return service.get().AllocateGroup<std::byte>(bytes, how, *options);
      }),
      service,
      [sender = nb::handle(service),
       layouts = std::move(layouts)](const std::vector<Bytes>& members) {
        std::vector<PyBuffer> buffers;
        buffers.reserve(members.size());
        for (size_t i = 0; i < members.size(); ++i)
          buffers.emplace_back(nb::borrow<ServiceRef>(sender), members[i],
                               *layouts[i].type, layouts[i].shape);
        return buffers;
      });
}

FutureOf<PyBuffer> AllocatePinned(
    const ServiceRef& service, const ShapeArgument& shape,
    const DTypeArgument& dtype, double wait, std::optional<int> near_device,
    std::string_view label, std::string_view tenant, double wait_for_room) {
  const Layout layout(shape, dtype);
  const PinnedOptions options = {ToDuration("wait", wait), near_device, label,
                                 ToDuration("wait_for_room", wait_for_room),
                                 tenant};
  return RequestBuffer(service, *layout.type, layout.shape, [&] {
    return service.get().AllocatePinned<std::byte>(layout.bytes, options);
  });
}

struct PyReservation {
  explicit PyReservation(Reservation held)
      : device(held.device()),
        bytes(held.bytes()),
        reservation(std::move(held)) {}

  int device;
  uint64_t bytes;
  Reservation reservation;
};

uint64_t ToReservedBytes(nb::handle size) {
  const bool is_whole = size.equal(nb::int_(kWholeDevice));
  return is_whole ? kWholeDevice : ToSize("the size", size);
}

FutureOf<std::vector<PyReservation>> ReserveGroup(const ServiceRef& service,
                                                  const nb::iterable& sizes,
                                                  std::string_view spread,
                                                  nb::kwargs keywords) {
  const AllocateKeywords options(service, std::move(keywords));
  const Spread how = ToSpread(spread);
  std::vector<uint64_t> bytes;
  for (const nb::handle size : ListOfSizes(sizes))
    bytes.push_back(ToReservedBytes(size));
  return ToPython(
      WithoutGil(
          [&] { return service.get().ReserveGroup(bytes, how, *options); }),
      service, [](const std::vector<Reservation>& members) {
        return std::vector<PyReservation>(members.begin(), members.end());
      });
}

void BindReservations(nb::module_& module, SharedClasses& classes) {
  module.attr("WHOLE_DEVICE") = kWholeDevice;
  const auto release = [](PyReservation& self) { self.reservation = {}; };
  nb::class_<PyReservation>(
      module, "Reservation",
      "Device memory that is set aside for a job that allocates it itself.")
      .def_ro("device", &PyReservation::device,
              "The device's index in the service.")
      .def_ro("nbytes", &PyReservation::bytes, "The size in bytes.")
      .def("release", release,
           "Ends the reservation, as dropping it or leaving its `with` block "
           "does.")
      .def(
          "__enter__", [](nb::handle self) { return self; },
          nb::sig("def __enter__(self) -> typing.Self"))
      .def(
          "__exit__",
          [release](PyReservation& self, const nb::args& /*exception*/) {
            release(self);
          },
          nb::sig("def __exit__(self, *exception: object) -> None"))
      .def("__repr__", [](const PyReservation& self) {
        return absl::StrFormat("<berth.Reservation of %d bytes on device %d>",
                               self.bytes, self.device);
      });

  classes.service
      .def(
          "reserve",
          [](const ServiceRef& self, nb::handle size, nb::kwargs keywords) {
            const AllocateKeywords options(self, std::move(keywords));
            const uint64_t bytes = ToReservedBytes(size);
            return ToPython(
                WithoutGil([&] { return self.get().Reserve(bytes, *options); }),
                self, [](Reservation held) {
                  return PyReservation(std::move(held));
                });
          },
          "size"_a, "options"_a,
          AllocateSignature("reserve", "size: berth.typing.Size",
                            "Reservation"),
          "Sets aside `size` bytes, or WHOLE_DEVICE, on one device.")
      .def("reserve_group", ReserveGroup, "sizes"_a, "spread"_a, "options"_a,
           AllocateSignature(
               "reserve_group",
               "sizes: collections.abc.Iterable[berth.typing.Size], spread: "
               "berth.typing.Spread",
               "list[Reservation]"),
           "As allocate_group, for reservations.");
}

void BindPlacement(nb::module_& module, SharedClasses& classes) {
  BindRecord<Verdict>(module, "Verdict",
                      "How placement rates one device for a request.")
      .def_ro("device", &Verdict::device)
      .def_ro("score", &Verdict::score,
              "Lower is better. None if the device is ruled out.")
      .def_ro("why_not", &Verdict::why_not, "Why the device is ruled out.");
  BindRecord<Pressure>(module, "Pressure",
                       "A request for which no device has room.")
      .def_ro("bytes", &Pressure::bytes)
      .def_prop_ro(
          "devices",
          [](const Pressure& self) {
            std::vector<int> devices;
            for (int device = 0; device < DeviceSet::kCapacity; ++device) {
              if (self.devices.contains(device)) devices.push_back(device);
            }
            return devices;
          },
          "The devices on which freeing memory could help.")
      .def_ro("tenant", &Pressure::tenant)
      .def_ro("cause", &Pressure::cause);

  using DeviceArgument = Annotated<"int | Device">;
  classes.service
      .def(
          "choose",
          [](const ServiceRef& self, nb::kwargs keywords) {
            const AllocateKeywords hints(self, std::move(keywords));
            return ToPython(
                WithoutGil([&] { return self.get().Choose(*hints); }), self);
          },
          "options"_a, AllocateSignature("choose", "", "int"),
          "The index of the device that the policy prefers. Reserves nothing.")
      .def(
          "explain",
          [](const ServiceRef& self, nb::handle shape, nb::handle dtype,
             nb::kwargs keywords) {
            const AllocateKeywords options(self, std::move(keywords));
            const Layout layout(shape, dtype);
            return ToPython(WithoutGil([&] {
                              return self.get().Explain<std::byte>(layout.bytes,
                                                                   *options);
                            }),
                            self);
          },
          "shape"_a, "dtype"_a = "uint8", "options"_a,
          AllocateSignature("explain", kShapeAndDType, "list[Verdict]"),
          "How allocate would rate each device now. Allocates nothing.")
      .def(
          "migrate",
          [](const ServiceRef& self, const PyBuffer& buffer,
             nb::kwargs keywords) {
            const AllocateKeywords options(self, std::move(keywords));
            const Array& array = buffer.array;
            if (array.place != Array::Place::kDevice)
              RaiseInvalid(
                  "the buffer is in host memory, and must be on a device");
            return RequestBuffer(self, *array.type, array.shape, [&] {
              return self.get().Migrate(array.bytes, *options);
            });
          },
          "buffer"_a, "options"_a,
          AllocateSignature("migrate", "buffer: Buffer", "Buffer"),
          "Copies `buffer` to a new buffer on another device, which inherits "
          "its options.")
      .def(
          "drain",
          [](const ServiceRef& self, const DeviceArgument& device,
             std::optional<double> timeout) {
            const int index = ToDeviceIndex("device", device, self);
            const absl::Duration limit = ToTimeout("timeout", timeout);
            return ToPython(
                WithoutGil([&] { return self.get().Drain(index, limit); }),
                self);
          },
          "device"_a, "timeout"_a = nb::none(),
          "Refuses new allocations on a device until resume(), and replies "
          "once "
          "no buffer or reservation is left there.")
      .def(
          "resume",
          [](const ServiceRef& self, const DeviceArgument& device) {
            const int index = ToDeviceIndex("device", device, self);
            CallBlocking([&] { return self.get().Resume(index); });
          },
          "device"_a, "Lets a drained device take allocations again.");
}

}  // namespace

void BindAllocation(nb::module_& module, SharedClasses& classes) {
  classes.service
      .def(
          "allocate",
          [](const ServiceRef& self, nb::handle shape, nb::handle dtype,
             nb::kwargs keywords) {
            return Allocate(self, self.get(), Layout(shape, dtype),
                            std::move(keywords));
          },
          "shape"_a, "dtype"_a = "uint8", "options"_a,
          AllocateSignature("allocate", kShapeAndDType, "Buffer"),
          "Allocates on the device that the policy prefers among those with "
          "room.\n\n"
          "`shape` is a tuple, a number of elements, or a size such as "
          "\"20GiB\". "
          "The contents are unspecified unless `zeroed` is set.")
      .def("allocate_group", AllocateGroup, "shapes"_a, "dtype"_a = "uint8",
           nb::kw_only(), "spread"_a, "options"_a,
           AllocateSignature("allocate_group", kGroupArguments, "list[Buffer]"),
           "Allocates a buffer for each of `shapes`: all of them or none.")
      .def("allocate_pinned", AllocatePinned, "shape"_a, "dtype"_a = "uint8",
           nb::kw_only(), "wait"_a = 0.0, "near_device"_a = nb::none(),
           "label"_a = "", "tenant"_a = "", "wait_for_room"_a = 0.0,
           "Allocates pinned host memory, which devices copy without staging.");
  classes.device.def(
      "allocate",
      [](const PyDevice& self, nb::handle shape, nb::handle dtype,
         nb::kwargs keywords) {
        return Allocate(self.service, self.get(), Layout(shape, dtype),
                        std::move(keywords));
      },
      "shape"_a, "dtype"_a = "uint8", "options"_a,
      AllocateSignature("allocate", kShapeAndDType, "Buffer"),
      "As Service.allocate, on this device.");
  BindReservations(module, classes);
  BindPlacement(module, classes);
}

}  // namespace berth::python
