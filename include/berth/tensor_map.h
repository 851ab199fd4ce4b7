// Named tensors in device memory: what Checkpoint::Load returns, and what
// SaveCheckpoint takes.

#ifndef BERTH_TENSOR_MAP_H_
#define BERTH_TENSOR_MAP_H_

#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "berth/device_ref.h"
#include "berth/half.h"

namespace berth {

namespace internal {

// The safetensors name of the element type T.
template <typename T>
constexpr std::string_view DTypeNameOf() {
  if constexpr (std::same_as<T, bool>) {
    return "BOOL";
  } else if constexpr (std::signed_integral<T>) {
    return sizeof(T) == 1   ? "I8"
           : sizeof(T) == 2 ? "I16"
           : sizeof(T) == 4 ? "I32"
                            : "I64";
  } else if constexpr (std::unsigned_integral<T> ||
                       std::same_as<T, std::byte>) {
    return sizeof(T) == 1   ? "U8"
           : sizeof(T) == 2 ? "U16"
           : sizeof(T) == 4 ? "U32"
                            : "U64";
  } else if constexpr (std::same_as<T, Half>) {
    return "F16";
  } else if constexpr (std::same_as<T, BFloat16>) {
    return "BF16";
  } else if constexpr (std::same_as<T, float>) {
    return "F32";
  } else if constexpr (std::same_as<T, double>) {
    return "F64";
  } else {
    static_assert(std::same_as<T, std::complex<float>>,
                  "no dtype has this element type; use As<std::byte>()");
    return "C64";
  }
}

}  // namespace internal

// A row-major array in device memory, with its element type and shape. Like a
// DeviceRef, a Tensor shares ownership of the memory, and can be invalid.
class Tensor {
 public:
  // An invalid tensor.
  Tensor() = default;

  // Both give an invalid tensor unless `buffer` has exactly the bytes that the
  // shape needs. The first takes the dtype from T. The second is for a dtype
  // with no C++ type, such as "F8_E4M3".
  template <typename T>
  Tensor(const DeviceRef<T>& buffer, std::vector<int64_t> shape)
      : Tensor(buffer, internal::DTypeNameOf<std::remove_const_t<T>>(),
               std::move(shape)) {}
  template <typename T>
  Tensor(const DeviceRef<T>& buffer, std::string_view dtype,
         std::vector<int64_t> shape)
      : Tensor(ViewOf(buffer), std::is_const_v<T>, dtype, std::move(shape)) {}

  bool ok() const { return status().ok(); }
  absl::Status status() const { return view_.status(); }

  // As in TensorInfo.
  const std::string& dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  uint64_t bytes() const { return view_.bytes(); }
  // The index for Service::device(), or -1 if the tensor is invalid.
  int device() const { return view_.device(); }

  // The elements. The handle is invalid, and its status() says why, unless T is
  // the dtype's C++ type. std::byte and uint8_t give the bytes of any dtype.
  template <typename T>
  DeviceRef<T> As() const {
    return DeviceRef<T>(Cast(internal::DTypeNameOf<std::remove_const_t<T>>(),
                             std::is_const_v<T>)
                            .Cast(sizeof(T), alignof(T)));
  }

 private:
  friend class TensorMap;

  Tensor(internal::View view, bool is_const, std::string_view dtype,
         std::vector<int64_t> shape);
  internal::View Cast(std::string_view dtype, bool to_const) const;

  internal::View view_;
  bool is_const_ = false;
  std::string dtype_;
  std::vector<int64_t> shape_;
};

// Tensors by name. Iteration gives (name, tensor) pairs, sorted by name.
class TensorMap {
  using Map = std::map<std::string, Tensor, std::less<>>;

 public:
  using value_type = Map::value_type;
  using const_iterator = Map::const_iterator;

  TensorMap() = default;
  TensorMap(std::initializer_list<value_type> tensors) : map_(tensors) {}

  // An invalid tensor, whose status() is NotFound, if no tensor has that name.
  Tensor at(std::string_view name) const;
  bool contains(std::string_view name) const { return map_.contains(name); }
  size_t size() const { return map_.size(); }
  bool empty() const { return map_.empty(); }
  const_iterator begin() const { return map_.begin(); }
  const_iterator end() const { return map_.end(); }

  void insert_or_assign(std::string name, Tensor tensor) {
    map_.insert_or_assign(map_.end(), std::move(name), std::move(tensor));
  }
  // Returns whether there was such a tensor.
  bool erase(const std::string& name) { return map_.erase(name) != 0; }

 private:
  Map map_;
};

}  // namespace berth

#endif  // BERTH_TENSOR_MAP_H_
