// What DeviceRef, PinnedBuf and HostBuf have in common. The members of Handle
// and HostHandle are public interface; the names of these classes are not.

#ifndef BERTH_INTERNAL_HANDLE_H_
#define BERTH_INTERNAL_HANDLE_H_

#include <concepts>
#include <cstddef>
#include <ostream>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "berth/internal/view.h"

namespace berth::internal {

template <typename U, typename T>
concept KeepsConstOf = std::is_const_v<U> || !std::is_const_v<T>;

// U is T, or T without its const.
template <typename U, typename T>
concept ElementFor = std::same_as<U, T> || std::same_as<const U, T>;

// A reference-counted handle on `size()` elements. Copies and slices of a
// handle share the memory, which is freed once no handle or request refers to
// it. Handles may be copied and dropped on any thread, and may outlive the
// service.
//
// A failed Slice or As gives an invalid handle: it is null and empty, and any
// request on it fails with the handle's status(). A default-constructed or
// moved-from handle is invalid too.
template <template <typename> class Self, typename T>
class Handle {
  static_assert(std::is_trivially_copyable_v<T>,
                "Berth copies bytes, so elements must be trivially copyable");

 public:
  using element_type = T;
  using value_type = std::remove_cv_t<T>;
  using Wire = View;

  Handle() = default;
  explicit Handle(View view) : view_(std::move(view)) {}

  // The address never changes during the buffer's life.
  T* data() const { return reinterpret_cast<T*>(view_.data()); }
  size_t size() const { return view_.bytes() / sizeof(T); }
  size_t size_bytes() const { return view_.bytes(); }
  bool empty() const { return view_.bytes() == 0; }

  // False if the handle is invalid, or if its device has failed, in which case
  // status() is DataLoss with the cause.
  bool ok() const { return status().ok(); }
  absl::Status status() const { return view_.status(); }

  // Returns a handle on the `count` elements that start at index `offset`.
  Self<T> Slice(size_t offset, size_t count) const {
    return Self<T>(view_.Slice(offset, count, sizeof(T)));
  }

  // Reinterprets the bytes as elements of U. The result is invalid unless the
  // length is a multiple of sizeof(U) and the address is aligned for U.
  template <KeepsConstOf<T> U>
  Self<U> As() const {
    return Self<U>(view_.Cast(sizeof(U), alignof(U)));
  }

  // Converts to a read-only handle, as T* converts to const T*.
  template <std::same_as<const T> U>
  operator Self<U>() const {  // NOLINT(google-explicit-constructor)
    return Self<U>(view_);
  }

  friend std::ostream& operator<<(std::ostream& out, const Handle& handle) {
    return out << handle.view_.Describe(Self<T>::kName, sizeof(T));
  }

  friend const View& ViewOf(const Handle& handle) { return handle.view_; }

 private:
  View view_;
};

// A handle on memory that the CPU can access, usable as a contiguous range.
template <template <typename> class Self, typename T>
class HostHandle : public Handle<Self, T> {
 public:
  using iterator = T*;
  using const_iterator = T*;
  using Handle<Self, T>::Handle;

  T* begin() const { return this->data(); }
  T* end() const { return this->data() + this->size(); }
  T& operator[](size_t index) const { return this->data()[index]; }
};

template <typename H>
concept AnyHandle = requires(const H& handle) {
  { ViewOf(handle) } -> std::same_as<const View&>;
};

template <typename H>
concept DeviceMemoryHandle = AnyHandle<H> && requires(const H& handle) {
  handle.device();
};

// A PinnedBuf or a HostBuf.
template <typename H>
concept HostMemoryHandle = AnyHandle<H> && requires(const H& handle) {
  handle.begin();
};

template <typename H>
concept WritableHandle =
    AnyHandle<H> && !std::is_const_v<typename H::element_type>;

// Whether From can be copied to To: To is writable, both have the same element
// type, and at least one of them is device memory or a file.
template <typename From, typename To>
concept SourceFor = AnyHandle<From> &&
    std::same_as<typename To::element_type, typename From::value_type> &&
    !(HostMemoryHandle<To> && HostMemoryHandle<From>);

}  // namespace berth::internal

#endif  // BERTH_INTERNAL_HANDLE_H_
