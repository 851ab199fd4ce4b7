// Copies, lists of copies, fills, and files as the ends of copies.

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <string>
#include <utility>

#include "berth/file.h"
#include "berth/half.h"
#include "bindings/buffer.h"
#include "bindings/copy_list.h"
#include "bindings/future.h"
#include "bindings/module.h"
#include "bindings/options.h"
#include "bindings/streams.h"

namespace berth::python {
namespace {

FutureOfNone Copy(const ServiceRef& service, const ArrayArgument& destination,
                  const ArrayArgument& source, const PriorityArgument& priority,
                  std::optional<double> deadline, const AfterArgument& after,
                  double wait_for_room) {
  ReleasePending();
  const ArrayOf to("the destination", destination);
  const ArrayOf from("the source", source);
  CopyOptions options = ToCopyOptions(priority, deadline, wait_for_room);
  options.after = ToAfter(after);
  if (to->NeedsWrapping(service.get()) || from->NeedsWrapping(service.get()) ||
      !to->contiguous() || !from->contiguous()) {
    PyCopyList list;
    list.Add(to, from);
    return ToPython(list.Send(service.get(), options, std::array{*to, *from}),
                    service);
  }
  CheckTypesAndShapes(*to, *from);
  const auto send = [&] {
    return service.get().Copy(to->bytes, from->bytes, options);
  };
  // Keep the GIL if the call cannot block: while another thread wants the GIL,
  // getting it back takes 5 ms.
  const bool may_block = !after.is_none() || wait_for_room > 0;
  return ToPython(may_block ? WithoutGil(send) : send(), service);
}

// The bytes of one element that has `value`.
std::string EncodeElement(const ElementType& type, nb::handle value) {
  if (nb::isinstance<nb::bytes>(value)) {
    const auto bytes = nb::borrow<nb::bytes>(value);
    if (bytes.size() == type.bytes && type.bytes != 0)
      return {bytes.c_str(), bytes.size()};
    RaiseInvalid("the value has %d bytes, and a %s has %d", bytes.size(),
                 type.name, type.bytes);
  }
  const std::string_view name = type.name;
  if (type.buffer_format == nullptr) {
    double number = 0;
    if (!nb::try_cast(value, number))
      RaiseWrongType("the value", "a number", value);
    if (name == "bfloat16") {
      const uint16_t bits = BFloat16(static_cast<float>(number)).bits();
      return {reinterpret_cast<const char*>(&bits), sizeof(bits)};
    }
    // float8_e8m0fnu has no zero.
    if (number == 0 && name != "float8_e8m0fnu") return {'\0'};
    RaiseInvalid(
        "a %s buffer can be filled only with 0, or with an element's bytes",
        type.name);
  }
  try {
    const nb::object pack = nb::module_::import_("struct").attr("pack");
    const std::string format = type.buffer_format;
    const auto bytes = nb::borrow<nb::bytes>(
        format[0] == 'Z' ? pack("2" + format.substr(1), value.attr("real"),
                                value.attr("imag"))
                         : pack(format, value));
    return {bytes.c_str(), bytes.size()};
  } catch (const nb::python_error& error) {
    RaiseInvalid("%s is not a %s: %s", nb::repr(value).c_str(), type.name,
                 nb::str(error.value()).c_str());
  }
}

// Service::Fill takes the element's size from a type.
template <size_t Size = 1>
Future<void> FillWith(const Service& service, const Bytes& to,
                      const std::string& element, const CopyOptions& options) {
  if constexpr (Size < 16) {
    if (element.size() > Size)
      return FillWith<2 * Size>(service, to, element, options);
  }
  std::array<char, Size> value;
  std::ranges::copy(element, value.begin());
  return service.Fill(to.As<decltype(value)>(), value, options);
}

FutureOfNone Fill(const ServiceRef& service, const PyBuffer& buffer,
                  const Annotated<"complex | bytes">& value,
                  const PriorityArgument& priority,
                  std::optional<double> deadline, const AfterArgument& after,
                  double wait_for_room) {
  const Array& to = buffer.array;
  CheckWritable("the buffer", to);
  if (to.place != Array::Place::kDevice)
    RaiseInvalid(
        "only a device's buffer can be filled. For host memory, assign to "
        "numpy.asarray(buffer)");
  const std::string element = EncodeElement(*to.type, value);
  CopyOptions options = ToCopyOptions(priority, deadline, wait_for_room);
  options.after = ToAfter(after);
  return ToPython(WithoutGil([&] {
                    return FillWith(service.get(), to.bytes, element, options);
                  }),
                  service);
}

void BindCopyList(nb::module_& module) {
  using Self = nb::pointer_and_handle<PyCopyList>;
  using SameList = Annotated<"typing.Self">;
  using Indices = Annotated<"berth.typing.Indices">;
  nb::class_<PyCopyList>(
      module, "CopyList",
      "Copies for Service.copy_many, which take effect in list order.\n\n"
      "A list keeps its arrays alive, and can be sent more than once.")
      .def(nb::init<>())
      .def(
          "add",
          [](Self self, const ArrayArgument& to, const ArrayArgument& from) {
            self.p->Add(ArrayOf("the destination", to),
                        ArrayOf("the source", from));
            return SameList(nb::borrow(self.h));
          },
          "destination"_a, "source"_a, "Adds a copy, as Service.copy takes it.")
      .def(
          "add_blocks",
          [](Self self, const ArrayArgument& to, const ArrayArgument& from,
             const Indices& to_blocks, const Indices& from_blocks,
             std::optional<size_t> block_size) {
            self.p->AddBlocks(ArrayOf("the destination", to),
                              ArrayOf("the source", from), to_blocks,
                              from_blocks, block_size);
            return SameList(nb::borrow(self.h));
          },
          "destination"_a, "source"_a, "destination_blocks"_a,
          "source_blocks"_a, nb::kw_only(), "block_size"_a = nb::none(),
          "Adds `destination[d] = source[s]` for each pair of indices, one "
          "after the other.\n\n"
          "A block is one index of the first axis, or else `block_size` "
          "elements. Within one buffer, a pair reads what earlier pairs wrote, "
          "and may not name the same block twice.")
      .def(
          "add_rows",
          [](Self self, const ArrayArgument& to, size_t to_pitch,
             const ArrayArgument& from, size_t from_pitch, size_t width,
             size_t rows) {
            self.p->AddRows(ArrayOf("the destination", to), to_pitch,
                            ArrayOf("the source", from), from_pitch, width,
                            rows);
            return SameList(nb::borrow(self.h));
          },
          "destination"_a, "destination_pitch"_a, "source"_a, "source_pitch"_a,
          "width"_a, "rows"_a,
          "Adds a strided copy, as cudaMemcpy2D does, with every length in "
          "elements.")
      .def("__len__", &PyCopyList::size);
}

struct PyFileRange : PyArray {};

struct PyFile {
  File file;
  bool writable;
};

void BindFiles(nb::module_& module) {
  using Path = std::filesystem::path;
  const nb::class_<PyFileRange, PyArray> range(
      module, "FileRange", "Part of a file, as one end of a copy.");
  nb::class_<PyFile>(
      module, "File",
      "An open file, which is closed when it and its ranges are gone.")
      .def_static(
          "open",
          [](const Path& path, bool writable) {
            const File::Mode mode =
                writable ? File::Mode::kReadWrite : File::Mode::kRead;
            return PyFile{CallBlocking([&] { return File::Open(path, mode); },
                                       Subject::kFile),
                          writable};
          },
          "path"_a, nb::kw_only(), "writable"_a = false,
          "Opens a file that exists.")
      .def_static(
          "create",
          [](const Path& path) {
            return PyFile{CallBlocking([&] { return File::Create(path); },
                                       Subject::kFile),
                          true};
          },
          "path"_a, "Creates a file, or empties one that exists.")
      .def(
          "range",
          [](const PyFile& self, const SizeArgument& offset,
             const SizeArgument& size) {
            const FileRange<std::byte> bytes = self.file.Range<std::byte>(
                ToSize("offset", offset), ToSize("size", size));
            ValueOrRaise(bytes.status());
            return PyFileRange{{{.place = Array::Place::kFile,
                                 .bytes = Bytes(ViewOf(bytes)),
                                 .type = FindType("uint8"),
                                 .shape = {static_cast<int64_t>(bytes.size())},
                                 .nbytes = bytes.size(),
                                 .read_only = !self.writable,
                                 .untyped = true}}};
          },
          "offset"_a, "size"_a, "The `size` bytes that start at `offset`.")
      .def(
          "size",
          [](const PyFile& self) {
            return CallBlocking([&] { return self.file.Size(); });
          },
          "The file's length now, in bytes.")
      .def(
          "sync",
          [](const PyFile& self) {
            CallBlocking([&] { return self.file.Sync(); });
          },
          "Blocks until what finished copies have written is on the disk.");
}

}  // namespace

void BindCopies(nb::module_& module, SharedClasses& classes) {
  BindCopyList(module);
  BindFiles(module);
  const auto def = [&](const char* name, auto function, const char* doc,
                       auto... arguments) {
    classes.service.def(name, function, arguments..., nb::kw_only(),
                        "priority"_a = "normal", "deadline"_a = nb::none(),
                        "after"_a = nb::none(), "wait_for_room"_a = 0.0, doc);
  };
  def("copy", Copy,
      "Copies `source` to `destination`, in order with the earlier requests on "
      "them.\n\n"
      "Each is a Buffer, a FileRange or another library's array, and one must "
      "be on a "
      "device or in a file. The request keeps both alive, but do not touch "
      "them until "
      "the reply. `deadline` is in seconds from now, and `after` is a stream "
      "or event "
      "whose work the copy waits for.",
      "destination"_a, "source"_a);
  def(
      "copy_many",
      [](const ServiceRef& self, const PyCopyList& copies,
         const PriorityArgument& priority, std::optional<double> deadline,
         const AfterArgument& after, double wait_for_room) {
        ReleasePending();
        CopyOptions options = ToCopyOptions(priority, deadline, wait_for_room);
        options.after = ToAfter(after);
        return ToPython(
            copies.Send(self.get(), options, copies.ReadGpuArrays()), self);
      },
      "Runs a CopyList as one request. The options are those of copy.",
      "copies"_a);
  def("fill", Fill,
      "Sets every element of a device's buffer to `value`, in order with "
      "copies.",
      "buffer"_a, "value"_a);
}

}  // namespace berth::python
