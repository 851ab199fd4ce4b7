#ifndef BERTH_CLUSTER_REMOTE_REF_H_
#define BERTH_CLUSTER_REMOTE_REF_H_

#include <concepts>
#include <cstddef>
#include <ostream>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "berth/device_ref.h"
#include "berth/internal/access.h"
#include "berth/internal/handle.h"
#include "berth/internal/view.h"
#include "berth/options.h"

namespace berth {

// A reference-counted handle to `size()` elements of a node's device memory.
// Copies and slices share the memory, which is freed once no handle or request
// refers to it. Handles may be copied and dropped on any thread. Handles may
// outlive their Cluster, but destroying the Cluster frees the memory.
//
// As with DeviceRef, a failed Slice or As gives an invalid handle, and any
// request on that handle fails with the handle's status(). A handle whose node
// is lost stays ok(), and requests on it give DataLoss.
template <typename T>
class RemoteRef {
  static_assert(std::is_trivially_copyable_v<T>,
                "Berth copies bytes, so elements must be trivially copyable");

 public:
  using element_type = T;
  using value_type = std::remove_cv_t<T>;
  using Wire = internal::View;

  RemoteRef() = default;
  explicit RemoteRef(internal::View view) : view_(std::move(view)) {}

  size_t size() const { return view_.bytes() / sizeof(T); }
  size_t size_bytes() const { return view_.bytes(); }
  bool empty() const { return view_.bytes() == 0; }

  bool ok() const { return view_.ok(); }
  absl::Status status() const { return view_.status(); }

  // The device's RemoteDevice::index, or -1 if the handle is invalid.
  int device() const { return view_.device(); }

  // Returns a handle on the `count` elements that start at index `offset`.
  RemoteRef Slice(size_t offset, size_t count) const {
    return RemoteRef(view_.Slice(offset, count, sizeof(T)));
  }

  // Reinterprets the bytes as elements of U. The result is invalid unless the
  // length is a multiple of sizeof(U) and the offset is aligned for U.
  template <internal::KeepsConstOf<T> U>
  RemoteRef<U> As() const {
    return RemoteRef<U>(view_.Cast(sizeof(U), alignof(U)));
  }

  // Converts to a read-only handle, as T* converts to const T*.
  template <std::same_as<const T> U>
  operator RemoteRef<U>() const {  // NOLINT(google-explicit-constructor)
    return RemoteRef<U>(view_);
  }

  // Lets this handle be passed as the placement hint AllocateOptions::near, in
  // a request to the same Cluster.
  operator Near() const {  // NOLINT(google-explicit-constructor)
    return DeviceRef<T>(view_);
  }

  friend std::ostream& operator<<(std::ostream& out, const RemoteRef& handle) {
    return out << handle.view_.Describe("RemoteRef", sizeof(T));
  }

 private:
  friend class Cluster;
  friend struct internal::Access;

  internal::View view_;
};

}  // namespace berth

#endif  // BERTH_CLUSTER_REMOTE_REF_H_
