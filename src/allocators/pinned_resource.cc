#include "berth/pinned_resource.h"

#include <algorithm>
#include <iterator>
#include <new>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/copy_check.h"
#include "service/allocate.h"

namespace berth {

using internal::AddressOf;
using internal::View;

void* PinnedResource::do_allocate(size_t bytes, size_t alignment) {
  if (runtime_ == nullptr) throw std::bad_alloc();
  // Even an empty allocation needs an address of its own.
  absl::StatusOr<View> buffer =
      Future<View>(
          runtime_->admission().FutureOrError<View>(internal::AllocatePinned(
              *runtime_, {std::max<size_t>(bytes, 1), 1, alignment}, options_)))
          .Get();
  if (!buffer.ok()) throw std::bad_alloc();
  void* const data = buffer->data();
  const std::lock_guard lock(mutex_);
  live_.emplace(data, *std::move(buffer));
  return data;
}

void PinnedResource::do_deallocate(void* pointer, size_t /*bytes*/,
                                   size_t /*alignment*/) {
  if (runtime_->forked()) return;
  std::unique_lock lock(mutex_);
  const auto freed_after_unlocking = live_.extract(pointer);
  lock.unlock();
}

View PinnedResource::ShareBytes(const void* data, size_t bytes) const {
  if (runtime_ != nullptr && runtime_->forked())
    return View::Invalid(internal::ForkedError());
  if (bytes == 0) return View::Adopt(nullptr, 0, nullptr);
  const std::lock_guard lock(mutex_);
  if (const auto above = live_.upper_bound(data); above != live_.begin()) {
    const View& whole = std::prev(above)->second;
    View part =
        whole.Slice(AddressOf(data) - AddressOf(whole.data()), bytes, 1);
    if (part.ok()) return part;
  }
  return View::Invalid(absl::InvalidArgumentError(absl::StrFormat(
      "%d bytes at %p are not within one allocation of this resource", bytes,
      data)));
}

}  // namespace berth
