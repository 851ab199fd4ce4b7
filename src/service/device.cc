#include "berth/device.h"

#include "absl/strings/str_format.h"
#include "core/ready.h"
#include "service/runtime.h"

namespace berth {

using internal::Ready;
using internal::View;

absl::Status Device::status() const {
  if (runtime_ == nullptr) {
    return absl::InvalidArgumentError(
        "the handle refers to no service's device");
  }
  if (index_ >= 0 && index_ < runtime_->device_count()) return absl::OkStatus();
  return absl::OutOfRangeError(
      absl::StrFormat("there is no device %d; the service has %d", index_,
                      runtime_->device_count()));
}

const DeviceProperties& Device::properties() const {
  static const auto* const none = new DeviceProperties();
  return ok() ? runtime_->properties(index_) : *none;
}

Future<DeviceLoad> Device::Stats() const {
  return Future<DeviceLoad>(ok() ? runtime_->door().GetLoad(index_)
                                 : Ready<DeviceLoad>(status()));
}

Future<MemoryStats> Device::MemoryStats() const {
  return Future<berth::MemoryStats>(
      ok() ? runtime_->door().GetMemoryStats(index_)
           : Ready<berth::MemoryStats>(status()));
}

Future<void> Device::EmptyCache() const {
  return Future<void>(ok() ? runtime_->door().EmptyCache(index_)
                           : Ready<void>(status()));
}

Future<void> Device::Synchronize() const {
  return Future<void>(ok() ? runtime_->door().Synchronize(index_)
                           : Ready<void>(status()));
}

internal::StatePtr<View> Device::AllocateBytes(
    internal::Elements elements, const AllocateOptions& options) const {
  return ok() ? runtime_->door().claims().Allocate(index_, elements, options)
              : Ready<View>(status());
}

View Device::WrapBytes(const void* pointer, internal::Elements elements,
                       std::shared_ptr<const void> owner) const {
  return ok() ? runtime_->door().Wrap(index_, pointer, elements,
                                      std::move(owner))
              : View::Invalid(status());
}

}  // namespace berth
