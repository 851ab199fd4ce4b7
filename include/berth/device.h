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

// `count` elements of some type.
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

// A cheap, copyable, thread-safe handle on one device's actor. It may outlive
// the service; its requests then give FailedPrecondition. Requests on an
// invalid handle give its status(), and otherwise they fail as Service's do.
class Device {
 public:
  // An invalid handle.
  Device() = default;

  bool ok() const { return status().ok(); }
  absl::Status status() const;

  // The index in its service.
  int index() const { return index_; }

  // Good for as long as the service or any of its Device handles. An invalid
  // handle has default values.
  const DeviceProperties& properties() const;

  // Whether the driver offers a direct link to that device of this service.
  bool Reaches(const Device& other) const;

  // As Service::Allocate, on this device.
  template <typename T>
  Future<DeviceRef<T>> Allocate(size_t count,
                                AllocateOptions options = {}) const {
    return Future<DeviceRef<T>>(
        AllocateBytes(internal::Elements::Of<T>(count), options));
  }

  // A handle on memory of this device that another library allocated. `owner`
  // is kept until no handle or request needs the memory; with none, the memory
  // must last until each request on it is answered, and no reply comes before
  // the device has finished, even at a deadline. It asks the driver, on this
  // thread. The handle is invalid if the driver does not know the range as this
  // device's.
  template <typename T>
  DeviceRef<T> Wrap(T* pointer, size_t count, Owner owner = nullptr) const {
    return DeviceRef<T>(
        WrapBytes(pointer, internal::Elements::Of<T>(count), std::move(owner)));
  }

  // Calls `launch(const Stream&)`, which returns void or an absl::Status, once
  // the earlier requests that write `reads` or touch `writes` have finished.
  // Later ones wait in turn until what it queued on the stream has, and then
  // the reply comes. The buffers are this device's or pinned, and are kept till
  // then. An error or exception is the reply, and stops no later request.
  //
  // Launches run one at a time on a worker, with the device and the stream
  // current, so one must not wait for another copy or launch. What it captures
  // is kept until its work has finished. A cancel or a deadline does not stop
  // one that has begun, and no reply comes while the function runs.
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

  // Makes no driver call, and waits for no copy or mapping. It is answered even
  // while the driver blocks the device's actor.
  Future<DeviceLoad> Stats() const;
  // As last published. It sends no request, so it cannot be refused or held up.
  // An invalid handle, or a forked child, gives kFailed with the cause.
  DeviceState Health() const;

  // The accounts as they stand after the allocations sent before it.
  Future<berth::MemoryStats> MemoryStats() const;
  // Sets each peak to the current value.
  Future<void> ResetPeakStats() const;
  // Sets the accumulated and freed sums, and the refusals, to 0.
  Future<void> ResetAccumulatedStats() const;
  // What is live, in order of address, for finding a leak.
  Future<std::vector<LiveBuffer>> Snapshot() const;

  // Gives the pages that no buffer uses back to the driver.
  Future<void> EmptyCache() const;

  // Replies when the copies and launches sent to this device before it have
  // finished. It does not cover the application's own streams.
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
