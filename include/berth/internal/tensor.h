// Not part of the public interface: the checks behind <berth/dlpack.h>. The
// checks use no DLPack type, so Berth builds without DLPack's header and works
// with any version of that header.

#ifndef BERTH_INTERNAL_TENSOR_H_
#define BERTH_INTERNAL_TENSOR_H_

#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/half.h"
#include "berth/internal/view.h"
#include "berth/owner.h"
#include "berth/service.h"

namespace berth::internal {

// These two enums have the values of DLDataTypeCode and DLDeviceType.
enum class TensorCode : uint8_t {
  kInt = 0,
  kUint = 1,
  kFloat = 2,
  kBFloat = 4,
  kComplex = 5,
  kBool = 6,
};
enum class TensorMemory : int32_t { kHost = 1, kCuda = 2, kPinned = 3 };

struct TensorElement {
  TensorCode code;
  uint8_t bits;
  uint16_t lanes = 1;

  friend bool operator==(TensorElement, TensorElement) = default;
};

struct TensorPlace {
  TensorMemory memory = TensorMemory::kHost;
  int ordinal = 0;
};

template <typename T, typename... Choices>
concept OneOf = (std::same_as<T, Choices> || ...);

template <typename T>
constexpr TensorElement TensorElementOf() {
  constexpr uint8_t kBits = sizeof(T) * 8;
  if constexpr (std::same_as<T, bool>) {
    return {TensorCode::kBool, kBits};
  } else if constexpr (std::integral<T>) {
    return {std::is_signed_v<T> ? TensorCode::kInt : TensorCode::kUint, kBits};
  } else if constexpr (OneOf<T, Half, float, double>) {
    return {TensorCode::kFloat, kBits};
  } else if constexpr (std::same_as<T, BFloat16>) {
    return {TensorCode::kBFloat, kBits};
  } else {
    static_assert(OneOf<T, std::complex<float>, std::complex<double>>,
                  "DLPack has no such element type; use As<uint8_t>()");
    return {TensorCode::kComplex, kBits};
  }
}

// A tensor as its producer describes it.
struct ForeignTensor {
  void* data;
  uint64_t byte_offset;
  TensorPlace place;
  TensorElement element;
  int rank;
  const int64_t* shape;
  // Null means row-major.
  const int64_t* strides;
};

// A tensor that has been checked to be contiguous and row-major.
struct DenseTensor {
  void* data;
  size_t count;
  std::vector<int64_t> shape;
};

// Checks that `tensor` is a contiguous, aligned array of `element` on `device`,
// or in host memory if `device` is unset.
absl::StatusOr<DenseTensor> CheckImport(const ForeignTensor& tensor,
                                        TensorElement element, size_t alignment,
                                        const std::optional<Device>& device);

// The DLPack device of `device`'s memory.
absl::StatusOr<TensorPlace> PlaceOf(const Device& device);
// The DLPack device of `buffer`, which must be a device buffer of `service`.
absl::StatusOr<TensorPlace> PlaceOf(const Service& service, const View& buffer);

struct ConsumerOptions {
  bool read_only = false;
  // Whether to keep a kSpillable buffer's pages on the device.
  bool keep_resident = true;
  // Whether to wait for the earlier requests on the buffer.
  bool synchronize = true;
  // Called every 50 ms of that wait. An error ends the wait, and is returned.
  absl::Status (*check_interrupt)() = nullptr;
};

// Returns an Owner that keeps `buffer` usable by another library. `device` is
// invalid for host memory.
absl::StatusOr<Owner> HoldForConsumer(const View& buffer, const Device& device,
                                      const ConsumerOptions& options);

// Returns an Owner whose destruction drops `owner`, once all the work that is
// then queued on the GPU `device` has finished. For a device in host memory,
// returns `owner` itself.
absl::StatusOr<Owner> OutlastQueuedWork(const Device& device, Owner owner);

// The strides of `shape`. InvalidArgument unless it has `count` elements.
absl::StatusOr<std::vector<int64_t>> RowMajorStrides(
    std::span<const int64_t> shape, size_t count);

}  // namespace berth::internal

#endif  // BERTH_INTERNAL_TENSOR_H_
