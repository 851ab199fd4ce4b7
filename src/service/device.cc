#include "berth/device.h"

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "core/ready.h"
#include "service/access.h"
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

bool Device::Reaches(const Device& other) const {
  if (!ok() || !other.ok() || runtime_ != other.runtime_) return false;
  const internal::Processor& here =
      runtime_->door().handle(index_)->processor();
  const internal::Processor& there =
      runtime_->door().handle(other.index_)->processor();
  return &here == &there ||
         (properties().backend == other.properties().backend &&
          here.Reaches(there));
}

Future<DeviceLoad> Device::Stats() const {
  return Future<DeviceLoad>(ok() ? runtime_->door().GetLoad(index_)
                                 : Ready<DeviceLoad>(status()));
}

DeviceState Device::Health() const {
  const auto handle = internal::Access::HandleOf(*this);
  if (!handle.ok())
    return {.load = {.health = berth::Health::kFailed},
            .cause = handle.status()};
  // That asks the driver, so an idle device's failure shows in a later call.
  (*handle)->ResampleIfOlder(runtime_->door().admission().environment().Now(),
                             internal::kSampleLifetime);
  return (*handle)->State();
}

Future<MemoryStats> Device::MemoryStats() const {
  return Future<berth::MemoryStats>(
      ok() ? runtime_->door().GetMemoryStats(index_)
           : Ready<berth::MemoryStats>(status()));
}

Future<void> Device::ResetPeakStats() const {
  return Future<void>(
      ok() ? runtime_->door().ResetStats(index_, internal::Reset::kPeaks)
           : Ready<void>(status()));
}

Future<void> Device::ResetAccumulatedStats() const {
  return Future<void>(
      ok() ? runtime_->door().ResetStats(index_, internal::Reset::kAccumulated)
           : Ready<void>(status()));
}

Future<std::vector<LiveBuffer>> Device::Snapshot() const {
  return Future<std::vector<LiveBuffer>>(
      ok() ? runtime_->door().GetSnapshot(index_)
           : Ready<std::vector<LiveBuffer>>(status()));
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

Future<void> Device::SubmitFunction(internal::LaunchFunction launch,
                                    const std::vector<AnyBuffer>& reads,
                                    const std::vector<WritableBuffer>& writes,
                                    const CopyOptions& options) const {
  if (!ok()) return Future<void>(Ready<void>(status()));
  std::vector<internal::Planner::BufferAccess> buffers;
  buffers.reserve(reads.size() + writes.size());
  for (const AnyBuffer& buffer : reads)
    buffers.push_back({&internal::Access::BytesOf(buffer), /*written=*/false});
  for (const AnyBuffer& buffer : writes)
    buffers.push_back({&internal::Access::BytesOf(buffer), /*written=*/true});
  return Future<void>(runtime_->launcher(index_).Submit(
      runtime_->door(), std::move(launch), buffers, options));
}

View Device::WrapBytes(const void* pointer, internal::Elements elements,
                       std::shared_ptr<const void> owner) const {
  return ok() ? runtime_->door().Wrap(index_, pointer, elements,
                                      std::move(owner))
              : View::Invalid(status());
}

}  // namespace berth
