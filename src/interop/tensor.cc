#include "berth/internal/tensor.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/block.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "service/access.h"

namespace berth::internal {
namespace {

std::string Text(std::span<const int64_t> numbers) {
  return absl::StrCat("[", absl::StrJoin(numbers, ", "), "]");
}

std::string Text(TensorCode code) {
  switch (code) {
    case TensorCode::kInt:
      return "int";
    case TensorCode::kUint:
      return "uint";
    case TensorCode::kFloat:
      return "float";
    case TensorCode::kBFloat:
      return "bfloat";
    case TensorCode::kComplex:
      return "complex";
    case TensorCode::kBool:
      return "bool";
  }
  return absl::StrFormat("(type code %d)", static_cast<int>(code));
}

std::string Text(TensorElement element) {
  return absl::StrCat(
      Text(element.code), element.bits,
      element.lanes == 1 ? "" : absl::StrCat("x", element.lanes));
}

std::string Text(TensorPlace place) {
  switch (place.memory) {
    case TensorMemory::kHost:
    case TensorMemory::kPinned:
      return "host memory";
    case TensorMemory::kCuda:
      return absl::StrCat("cuda:", place.ordinal);
  }
  return absl::StrCat("DLPack device type ", static_cast<int>(place.memory));
}

absl::Status CheckPlace(TensorPlace found, TensorPlace wanted) {
  const bool suits =
      wanted.memory == TensorMemory::kHost
          ? found.memory == wanted.memory ||
                found.memory == TensorMemory::kPinned
          : found.memory == wanted.memory && found.ordinal == wanted.ordinal;
  if (suits) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the tensor is in %s, not in %s", Text(found), Text(wanted)));
}

struct Layout {
  size_t count = 0;
  std::vector<int64_t> strides;
};

absl::StatusOr<Layout> RowMajor(std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size());
  int64_t stride = 1;
  bool empty = false;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    empty = empty || shape[axis] == 0;
    if (shape[axis] < 0 ||
        __builtin_mul_overflow(stride, std::max<int64_t>(shape[axis], 1),
                               &stride)) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "the shape %s is negative or too large", Text(shape)));
    }
  }
  return Layout{empty ? 0 : static_cast<size_t>(stride), std::move(strides)};
}

// Ignores strides that address nothing, which producers set differently: those
// of an empty tensor, and of an axis of length 1.
absl::Status CheckStrides(std::span<const int64_t> shape,
                          std::span<const int64_t> strides,
                          const Layout& layout) {
  if (layout.count == 0) return absl::OkStatus();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1 || strides[axis] == layout.strides[axis]) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "the tensor is not contiguous: shape %s has strides %s, not %s",
        Text(shape), Text(strides), Text(layout.strides)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DenseTensor> CheckImport(const ForeignTensor& tensor,
                                        TensorElement element, size_t alignment,
                                        const std::optional<Device>& device) {
  TensorPlace wanted;
  if (device) {
    BERTH_ASSIGN_OR_RETURN(wanted, PlaceOf(*device));
  }
  BERTH_RETURN_IF_ERROR(CheckPlace(tensor.place, wanted));
  if (tensor.element != element) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the tensor holds %s, not %s", Text(tensor.element), Text(element)));
  }
  if (tensor.rank < 0 || (tensor.rank > 0 && tensor.shape == nullptr)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the tensor has no shape for its %d dimensions", tensor.rank));
  }

  std::vector<int64_t> shape(tensor.shape, tensor.shape + tensor.rank);
  BERTH_ASSIGN_OR_RETURN(const Layout layout, RowMajor(shape));
  BERTH_RETURN_IF_ERROR(BytesOf(layout.count, element.bits / 8).status());
  if (tensor.strides != nullptr) {
    BERTH_RETURN_IF_ERROR(
        CheckStrides(shape, {tensor.strides, shape.size()}, layout));
  }

  if (layout.count != 0 && tensor.data == nullptr) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the tensor has %d elements and no data", layout.count));
  }
  const uintptr_t address =
      reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
  if (address % alignment != 0) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the tensor's data at %#x is not aligned to %d bytes",
                        address, alignment));
  }
  return DenseTensor{reinterpret_cast<void*>(address), layout.count,
                     std::move(shape)};
}

absl::StatusOr<TensorPlace> PlaceOf(const Device& device) {
  BERTH_RETURN_IF_ERROR(device.status());
  const DeviceProperties& properties = device.properties();
  if (properties.backend == "cuda") {
    return TensorPlace{TensorMemory::kCuda, properties.ordinal};
  }
  if (properties.capabilities.host_addressable) return TensorPlace{};
  if (properties.backend == "opencl") {
    return absl::UnimplementedError(
        "DLPack cannot describe OpenCL memory that is a pointer: its consumers "
        "expect a cl_mem or a SYCL context. Copy to a pinned buffer, and "
        "export that");
  }
  return absl::UnimplementedError(absl::StrCat(
      "DLPack has no name for the ", properties.backend, " back end"));
}

absl::StatusOr<TensorPlace> PlaceOf(const Service& service,
                                    const View& buffer) {
  BERTH_RETURN_IF_ERROR(buffer.status());
  BERTH_ASSIGN_OR_RETURN(const auto own, Access::HandleOf(service.device(0)));
  if (own->info.service != buffer.block()->origin().service) {
    return absl::InvalidArgumentError("the buffer is another service's");
  }
  return PlaceOf(service.device(buffer.device()));
}

absl::StatusOr<std::vector<int64_t>> RowMajorStrides(
    std::span<const int64_t> shape, size_t count) {
  BERTH_ASSIGN_OR_RETURN(Layout layout, RowMajor(shape));
  if (layout.count == count) return std::move(layout.strides);
  return absl::InvalidArgumentError(
      absl::StrFormat("the shape %s has %d elements, and the buffer has %d",
                      Text(shape), layout.count, count));
}

}  // namespace berth::internal
