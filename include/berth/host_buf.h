#ifndef BERTH_HOST_BUF_H_
#define BERTH_HOST_BUF_H_

#include <cstddef>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "berth/internal/handle.h"
#include "berth/owner.h"
#include "berth/pinned_buf.h"

namespace berth {

namespace internal {
template <typename Range>
concept Temporary = !std::ranges::borrowed_range<Range>;
}  // namespace internal

// A reference-counted handle on host memory, which may be owned, pinned or
// borrowed. It is a contiguous range. See internal::Handle for the members that
// all buffer handles share.
template <typename T>
class HostBuf : public internal::HostHandle<HostBuf, T> {
  using Base = internal::HostHandle<berth::HostBuf, T>;
  using Value = std::remove_const_t<T>;

 public:
  static constexpr const char* kName = "HostBuf";

  using Base::Base;
  HostBuf() = default;

  // Allocates `count` zeroed elements. The handle is invalid if that fails.
  explicit HostBuf(size_t count)
      : Base(internal::View::Allocate(count, sizeof(T), alignof(T))) {}

  // Takes over the vector's storage, without a copy.
  explicit HostBuf(std::vector<Value>&& values)
      : Base(Adopt(std::make_shared<std::vector<Value>>(std::move(values)))) {}

  // Shares ownership of a pinned buffer. Copies still run at pinned speed.
  template <internal::ElementFor<T> U>
  HostBuf(const PinnedBuf<U>& pinned)  // NOLINT(google-explicit-constructor)
      : Base(ViewOf(pinned)) {}

  // Refers to the caller's memory, which must stay valid until every request on
  // it is answered; Berth never touches it after the reply. `owner`, if given,
  // is kept for as long as a handle or a request needs the memory.
  static HostBuf Borrow(std::span<T> range, Owner owner = nullptr) {
    return HostBuf(internal::View::Borrow(range.data(), range.size_bytes(),
                                          std::move(owner)));
  }
  // Borrowing a temporary container is forbidden, because the container would
  // be destroyed before the copy ran.
  template <internal::Temporary Range>
  static HostBuf Borrow(Range&&, Owner = nullptr) = delete;

 private:
  static internal::View Adopt(
      const std::shared_ptr<std::vector<Value>>& values) {
    return internal::View::Adopt(values->data(), values->size() * sizeof(T),
                                 values);
  }
};

template <typename T>
HostBuf(std::vector<T>&&) -> HostBuf<T>;
template <typename T>
HostBuf(const PinnedBuf<T>&) -> HostBuf<T>;

}  // namespace berth

#endif  // BERTH_HOST_BUF_H_
