// Reads other libraries' arrays, through the buffer protocol, DLPack or
// __cuda_array_interface__.

#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "berth/dlpack.h"
#include "bindings/array.h"
#include "bindings/interpreter.h"

namespace berth::python {
namespace {

// An array as its library describes it.
struct Description {
  std::byte* data = nullptr;
  const ElementType* type = nullptr;
  Shape shape = {};
  // In bytes. Empty if the array is row-major.
  Shape strides = {};
  bool read_only = false;
  bool untyped = false;
  bool on_gpu = false;
  std::optional<StreamView> stream = std::nullopt;
  Owner owner = nullptr;
};

// Expresses the strides as one pitch, which is what CopyList::AddRows takes.
void FindRows(const char* what, const Description& source, Array& array) {
  if (source.strides.empty() || array.nbytes == 0) return;
  // The stride that the next axis has if it continues the rows, or the pitch.
  auto expected = static_cast<int64_t>(source.type->bytes);
  for (size_t axis = source.shape.size(); axis-- > 0;) {
    if (source.shape[axis] == 1) continue;
    const int64_t stride = source.strides[axis];
    if (array.contiguous() && stride > expected) {
      array.row_bytes = expected;
      array.pitch = expected = stride;
    }
    if (stride != expected ||
        __builtin_mul_overflow(stride, source.shape[axis], &expected)) {
      RaiseInvalid(
          "%s is %s with byte strides [%s], which is neither contiguous nor "
          "evenly spaced rows. Make it contiguous first",
          what, array.Describe(), absl::StrJoin(source.strides, ", "));
    }
  }
}

Array ToArray(const char* what, Description source) {
  Array array{
      .place = source.on_gpu ? Array::Place::kDevice : Array::Place::kHost,
      .type = source.type,
      .shape = source.shape,
      .nbytes = BytesOf(*source.type, source.shape),
      .read_only = source.read_only,
      .untyped = source.untyped};
  if (source.data == nullptr && array.nbytes != 0)
    RaiseInvalid("%s is %s, and has no data", what, array.Describe());
  FindRows(what, source, array);
  const size_t span = array.contiguous()
                          ? array.nbytes
                          : (array.nbytes / array.row_bytes - 1) * array.pitch +
                                array.row_bytes;
  if (source.on_gpu) {
    array.foreign = {source.data, span, std::move(source.owner), source.stream};
  } else {
    array.bytes = Bytes(
        internal::View::Borrow(source.data, span, std::move(source.owner)));
  }
  return array;
}

struct HeldBuffer final : PythonResource {
  ~HeldBuffer() override { PyBuffer_Release(&view); }

  Py_buffer view = {};
};

// `format` is in the syntax of the struct module.
const ElementType& TypeOfFormat(const char* what, const char* format,
                                size_t bytes) {
  std::string_view code = format;
  if (code.find_first_of("@=<") == 0) code.remove_prefix(1);
  const auto is_one_of = [&](std::string_view letters) {
    return code.size() == 1 && letters.find(code[0]) != std::string_view::npos;
  };
  const char kind = is_one_of("efd")               ? 'f'
                    : is_one_of("bhilqn")          ? 'i'
                    : is_one_of("BHILQNc")         ? 'u'
                    : code == "?"                  ? 'b'
                    : code == "Zf" || code == "Zd" ? 'c'
                                                   : '\0';
  if (const ElementType* const type = FindType(kind, bytes)) return *type;
  RaiseInvalid(
      "%s has elements of format \"%s\", which is not a %s", what, format,
      code.find_first_of(">!") == 0 ? "little-endian type" : "numeric type");
}

std::optional<Description> ReadBufferProtocol(const char* what,
                                              nb::handle object) {
  if (PyObject_CheckBuffer(object.ptr()) == 0) return std::nullopt;
  auto held = std::make_unique<HeldBuffer>();
  Py_buffer& view = held->view;
  const auto get = [&](int flags) {
    if (PyObject_GetBuffer(object.ptr(), &view, flags) == 0) return true;
    PyErr_Clear();
    return false;
  };
  Description source;
  if (get(PyBUF_RECORDS_RO)) {
    source.type = &TypeOfFormat(
        what, view.format == nullptr ? "B" : view.format, view.itemsize);
  } else if (nb::hasattr(object, "dtype") && get(PyBUF_STRIDES)) {
    // NumPy has no format for the bfloat16 and float8 types of ml_dtypes.
    source.type = &ToType(object.attr("dtype"));
  } else {
    return std::nullopt;
  }
  source.data = static_cast<std::byte*>(view.buf);
  source.shape.assign(view.shape, view.shape + view.ndim);
  if (view.strides != nullptr)
    source.strides.assign(view.strides, view.strides + view.ndim);
  source.read_only = view.readonly != 0;
  source.untyped = view.itemsize == 1 && view.ndim == 1 &&
                   source.type == FindType('u', 1) &&
                   !nb::hasattr(object, "dtype");
  source.owner = Retain(std::move(held));
  return source;
}

// A producer's deleter may need the GIL.
template <typename Managed>
struct HeldTensor final : PythonResource {
  explicit HeldTensor(Managed* managed) : tensor(managed) {}

  const internal::DLPackPtr<Managed> tensor;
  // PyTorch's managed tensor refers to the torch.Tensor, whose memory is freed
  // all the same by `tensor.data = other` or by `module.to(...)`.
  nb::object storage;
};

// Takes ownership of `managed`, which `producer` exported.
template <typename Managed>
Description ReadTensor(const char* what, nb::handle producer,
                       Managed* managed) {
  auto held = std::make_unique<HeldTensor<Managed>>(managed);
  const nb::object storage_of =
      nb::getattr(producer.type(), "untyped_storage", nb::handle());
  if (storage_of.is_valid()) held->storage = storage_of(producer);
  Description source;
  if constexpr (std::is_same_v<Managed, DLManagedTensorVersioned>) {
    ValueOrRaise(internal::CheckVersion(held->tensor, /*will_write=*/false));
    // A write to a copy that the producer made would be lost.
    source.read_only = (managed->flags & (DLPACK_FLAG_BITMASK_READ_ONLY |
                                          DLPACK_FLAG_BITMASK_IS_COPIED)) != 0;
  }
  const DLTensor& tensor = managed->dl_tensor;
  source.type = FindType(internal::Describe(tensor).element);
  if (source.type == nullptr) {
    RaiseInvalid(
        "%s has DLPack type code %d, with %d bits and %d lanes, which is not "
        "supported. View it as uint8",
        what, tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes);
  }
  const DLDeviceType place = tensor.device.device_type;
  if (place != kDLCPU && place != kDLCUDAHost && place != kDLCUDA) {
    RaiseInvalid(
        "%s is on DLPack device type %d, and must be in host or CUDA "
        "device memory",
        what, static_cast<int>(place));
  }
  source.on_gpu = place == kDLCUDA;
  if (tensor.data != nullptr)
    source.data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  source.shape.assign(tensor.shape, tensor.shape + tensor.ndim);
  for (int axis = 0; tensor.strides != nullptr && axis < tensor.ndim; ++axis)
    source.strides.push_back(tensor.strides[axis] *
                             static_cast<int64_t>(source.type->bytes));
  source.owner = Retain(std::move(held));
  return source;
}

// PyTorch conjugates and negates lazily, by a flag that DLPack does not carry.
void CheckNoLazyOperation(const char* what, nb::handle tensor,
                          const ElementType& type) {
  const auto holds = [&](const nb::object& method) {
    return method.is_valid() && method(tensor).is(Py_True);
  };
  if (holds(nb::getattr(tensor.type(), "is_neg", nb::handle())) ||
      (type.dlpack_code == internal::TensorCode::kComplex &&
       holds(nb::getattr(tensor.type(), "is_conj", nb::handle())))) {
    RaiseInvalid(
        "%s is a negated or conjugated view. Call its resolve_neg() or "
        "resolve_conj() first",
        what);
  }
}

// DLPack's table of C functions, which is much quicker than __dlpack__.
std::optional<Description> ReadExchangeApi(const char* what,
                                           nb::handle object) {
  constexpr char kCapsule[] = "dlpack_exchange_api";
  const nb::object capsule =
      nb::getattr(object.type(), "__dlpack_c_exchange_api__", nb::handle());
  if (PyCapsule_IsValid(capsule.ptr(), kCapsule) == 0) return std::nullopt;
  const auto* const api = static_cast<const DLPackExchangeAPI*>(
      PyCapsule_GetPointer(capsule.ptr(), kCapsule));
  if (api->header.version.major != DLPACK_MAJOR_VERSION) return std::nullopt;

  DLManagedTensorVersioned* managed = nullptr;
  if (api->managed_tensor_from_py_object_no_sync(object.ptr(), &managed) != 0)
    throw nb::python_error();
  Description source = ReadTensor(what, object, managed);
  if (source.on_gpu) {
    const int ordinal = managed->dl_tensor.device.device_id;
    void* stream = nullptr;
    if (api->current_work_stream(kDLCUDA, ordinal, &stream) != 0)
      throw nb::python_error();
    source.stream = StreamView(stream, "cuda", ordinal);
  }
  CheckNoLazyOperation(what, object, *source.type);
  return source;
}

template <typename Managed>
std::optional<Description> ReadCapsule(const char* what, nb::handle producer,
                                       nb::handle capsule, const char* name,
                                       const char* used_name) {
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return std::nullopt;
  void* const managed = PyCapsule_GetPointer(capsule.ptr(), name);
  PyCapsule_SetName(capsule.ptr(), used_name);
  return ReadTensor(what, producer, static_cast<Managed*>(managed));
}

std::optional<Description> ReadDLPack(const char* what, nb::handle object) {
  if (!nb::hasattr(object, "__dlpack__")) return std::nullopt;
  const nb::object device = object.attr("__dlpack_device__")();
  const bool on_gpu = ToInteger("the device type", device[0], 0) == kDLCUDA;
  // The producer makes the legacy default stream, number 1, wait for its work.
  const nb::object stream = on_gpu ? nb::object(nb::int_(1)) : nb::none();
  nb::object capsule;
  try {
    capsule = object.attr("__dlpack__")(
        "stream"_a = stream, "max_version"_a = nb::make_tuple(
                                 DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION));
  } catch (const nb::python_error& error) {
    // As the protocol says, for producers from before DLPack 1.0.
    if (!error.matches(PyExc_TypeError)) throw;
    capsule = object.attr("__dlpack__")("stream"_a = stream);
  }
  std::optional<Description> source = ReadCapsule<DLManagedTensorVersioned>(
      what, object, capsule, "dltensor_versioned", "used_dltensor_versioned");
  if (!source) {
    source = ReadCapsule<DLManagedTensor>(what, object, capsule, "dltensor",
                                          "used_dltensor");
    if (!source)
      RaiseWrongType("the result of __dlpack__", "an unused DLPack capsule",
                     capsule);
  }
  if (on_gpu)
    source->stream = StreamView(nullptr, "cuda", nb::cast<int>(device[1]));
  CheckNoLazyOperation(what, object, *source->type);
  return source;
}

struct HeldObject final : PythonResource {
  explicit HeldObject(nb::handle held) : object(nb::borrow(held)) {}

  const nb::object object;
};

std::optional<Description> ReadCudaArrayInterface(const char* what,
                                                  nb::handle object) {
  const nb::object interface =
      nb::getattr(object, "__cuda_array_interface__", nb::handle());
  if (!interface.is_valid()) return std::nullopt;
  const auto entry = [&](const char* key) {
    return interface.attr("get")(key);
  };
  if (!entry("mask").is_none()) RaiseInvalid("%s has a mask", what);

  Description source{.on_gpu = true};
  const std::string type = nb::str(entry("typestr")).c_str();
  if (size_t bytes = 0; type.size() > 2 && type[0] != '>' &&
                        absl::SimpleAtoi(type.substr(2), &bytes)) {
    source.type = FindType(type[1], bytes);
  }
  if (source.type == nullptr)
    RaiseInvalid("%s has elements of type \"%s\", which is not supported", what,
                 type);
  source.data = reinterpret_cast<std::byte*>(
      ToInteger("the address", entry("data")[0], 0));
  source.read_only = static_cast<bool>(nb::bool_(entry("data")[1]));
  source.shape = ToShape(entry("shape"), *source.type);
  if (const nb::object strides = entry("strides"); !strides.is_none()) {
    for (size_t axis = 0; axis < source.shape.size(); ++axis)
      source.strides.push_back(ToInteger("a stride", strides[axis], INT64_MIN));
  }
  if (const nb::object stream = entry("stream"); !stream.is_none()) {
    source.stream =
        reinterpret_cast<CUstream_st*>(ToInteger("the stream", stream, 0));
  }
  source.owner = Retain(std::make_unique<HeldObject>(object));
  return source;
}

}  // namespace

Array ImportArray(const char* what, nb::handle object) {
  for (const auto read : {ReadBufferProtocol, ReadExchangeApi, ReadDLPack,
                          ReadCudaArrayInterface}) {
    if (std::optional<Description> source = read(what, object))
      return ToArray(what, *std::move(source));
  }
  RaiseWrongType(what,
                 "a Berth buffer, or an object with the buffer protocol, "
                 "__dlpack__ or __cuda_array_interface__",
                 object);
}

}  // namespace berth::python
