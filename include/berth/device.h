#ifndef BERTH_DEVICE_H_
#define BERTH_DEVICE_H_

#include <concepts>
#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "berth/any_buffer.h"
#include "berth/device_ref.h"
#include "berth/future.h"
#include "berth/internal/access.h"
#include "berth/options.h"
#include "berth/owner.h"
#include "berth/properties.h"
#include "berth/stats.h"

namespace berth {

class Stream;

namespace internal {
class Runtime;

using LaunchFunction = absl::AnyInvocable<absl::Status(const Stream&)>;

// The count, size and alignment of the elements of a type-erased array.
struct Elements {
  size_t count;
  size_t element_bytes;
  size_t alignment;

  template <typename T>
  static constexpr Elements Of(size_t count) {
    return {count, sizeof(T), alignof(T)};
  }
};
}  // namespace internal

// A cheap, copyable, thread-safe handle on one device of a service. The handle
// may outlive the service; requests on it then give FailedPrecondition.
// Requests on an invalid handle fail with the handle's status(). Other errors
// are as listed for Service.
class Device {
 public:
  // An invalid handle.
  Device() = default;

  bool ok() const { return status().ok(); }
  absl::Status status() const;

  // The index for Service::device().
  int index() const { return index_; }

  // The reference is valid while the service or any of its Device handles
  // exists. An invalid handle returns default values.
  const DeviceProperties& properties() const;

  // Whether `other` is on the same GPU as this device, or the driver offers
  // this device direct peer access to `other`. False for an invalid handle or
  // another service's device.
  bool Reaches(const Device& other) const;

  // As Service::Allocate, on this device.
  template <typename T>
  Future<DeviceRef<T>> Allocate(size_t count,
                                AllocateOptions options = {}) const {
    return Future<DeviceRef<T>>(
        AllocateBytes(internal::Elements::Of<T>(count), options));
  }

  // Returns a handle on memory that another library allocated on this device.
  // `owner` is kept until no handle or request needs the memory. Without an
  // owner, the memory must stay valid until every request on it is answered. To
  // make that safe, such a request is never answered before the device has
  // finished with the memory, even if its deadline has passed. Queries the
  // driver on the calling thread, and returns an invalid handle if the range is
  // not this device's memory.
  template <typename T>
  DeviceRef<T> Wrap(T* pointer, size_t count, Owner owner = nullptr) const {
    return DeviceRef<T>(
        WrapBytes(pointer, internal::Elements::Of<T>(count), std::move(owner)));
  }

  // Runs the application's kernels in order with Berth's copies. Calls
  // `launch(const Stream&)`, which returns void or an absl::Status, once the
  // earlier requests that write `reads` or access `writes` have finished. The
  // reply, and later requests that conflict, wait for the work that `launch`
  // queued on the stream. The buffers must be on this device or pinned, and are
  // kept alive until that work finishes. An error or exception from `launch`
  // becomes the reply, and later requests still run.
  //
  // Launch functions run one at a time on a worker thread, with the device and
  // the stream current, so they must not wait for another copy or launch. The
  // function's captures are kept until its queued work has finished. Neither a
  // cancel nor a deadline stops a function that has started, and no reply comes
  // while it runs.
  template <std::invocable<const Stream&> Launch>
  Future<void> Submit(Launch launch, const std::vector<AnyBuffer>& reads,
                      const std::vector<WritableBuffer>& writes,
                      CopyOptions options = {}) const {
    return SubmitFunction(
        [call =
             std::move(launch)](const Stream& stream) mutable -> absl::Status {
          if constexpr (std::is_void_v<decltype(call(stream))>) {
            call(stream);
            return absl::OkStatus();
          } else {
            return call(stream);
          }
        },
        reads, writes, options);
  }

  // The device's current load. Makes no driver call and waits for no copy or
  // mapping, so the request is answered even while the thread that runs the
  // device's copies is blocked in the driver.
  Future<DeviceLoad> Stats() const;
  // The device's most recently published load and health. Sends no request, so
  // it cannot be refused or delayed. On an invalid handle, or in a forked
  // child, it returns kFailed with the cause.
  DeviceState Health() const;

  // The statistics of this device's memory allocator, including the allocations
  // requested before this call.
  Future<berth::MemoryStats> MemoryStats() const;
  // Sets the `peak` of each Gauge in MemoryStats to its `current` value.
  Future<void> ResetPeakStats() const;
  // Zeroes MemoryStats::refusals, and each Gauge's `accumulated` and `freed`.
  Future<void> ResetAccumulatedStats() const;
  // The live buffers and reservations in address order, for finding leaks.
  Future<std::vector<LiveBuffer>> Snapshot() const;

  // Returns cached pages that no buffer uses to the driver.
  Future<void> EmptyCache() const;

  // Replies when all copies and launches sent to this device before this call
  // have finished. Does not wait for the application's own streams.
  Future<void> Synchronize() const;

 private:
  friend struct internal::Access;
  friend class Service;

  Device(std::shared_ptr<internal::Runtime> runtime, int index)
      : runtime_(std::move(runtime)), index_(index) {}

  internal::StatePtr<internal::View> AllocateBytes(
      internal::Elements elements, const AllocateOptions& options) const;
  Future<void> SubmitFunction(internal::LaunchFunction launch,
                              const std::vector<AnyBuffer>& reads,
                              const std::vector<WritableBuffer>& writes,
                              const CopyOptions& options) const;
  internal::View WrapBytes(const void* pointer, internal::Elements elements,
                           Owner owner) const;

  std::shared_ptr<internal::Runtime> runtime_;
  int index_ = -1;
};

}  // namespace berth

#endif  // BERTH_DEVICE_H_
