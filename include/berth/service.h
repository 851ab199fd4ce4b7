#ifndef BERTH_SERVICE_H_
#define BERTH_SERVICE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "berth/copy_list.h"
#include "berth/device.h"
#include "berth/device_ref.h"
#include "berth/future.h"
#include "berth/internal/access.h"
#include "berth/options.h"
#include "berth/pinned_buf.h"
#include "berth/placement.h"
#include "berth/pointers.h"
#include "berth/stats.h"
#include "berth/subscription.h"

namespace berth {

// Owns an actor for each device, and the pinned pool. Thread-safe. A process
// may run several services, but their buffers do not mix.
//
// Requests return at once, unless `wait_for_room` is set, and each is answered
// exactly once. One that is refused at the door is ready() when the call
// returns. Options and spans are read during the call. Any request can give
//   - InvalidArgument or OutOfRange, if it is wrong;
//   - Unavailable, if its queue is full;
//   - DataLoss, if its device has failed;
//   - FailedPrecondition, after Shutdown, in a forked child, or if the service
//     was moved from.
class Service {
 public:
  // InvalidArgument for bad options, and NotFound where the devices are absent.
  // Loading the copy kernel waits for kernels that are already running.
  static absl::StatusOr<Service> Start(const Options& options = {});

  Service(Service&&) noexcept = default;
  Service& operator=(Service&& other) noexcept;
  // Calls Shutdown().
  ~Service();

  int device_count() const;
  // An invalid handle if there is no such device.
  Device device(int index) const;
  // The first device on the hardware that a name such as "cuda:1" or "cpu"
  // stands for. InvalidArgument for a bad name, and NotFound if there is none.
  absl::StatusOr<Device> FindDevice(std::string_view name) const;

  // Why `auto` took the CPU. Empty if it did not.
  std::string fallback_reason() const;

  // Allocates `count` elements on the device that the policy prefers among
  // those with room. ResourceExhausted says why not, device by device, as does
  // DeadlineExceeded if `wait` runs out. What can never fit fails at once.
  template <typename T>
  Future<DeviceRef<T>> Allocate(size_t count,
                                AllocateOptions options = {}) const {
    return Future<DeviceRef<T>>(
        AllocateBytes(internal::Elements::Of<T>(count), options));
  }

  // A buffer for each of `counts`, in that order: all of them or none. A group
  // holds nothing while it waits, so groups cannot deadlock. It has from 1 to
  // 4096 members.
  template <typename T>
  Future<std::vector<DeviceRef<T>>> AllocateGroup(
      std::span<const size_t> counts, Spread spread,
      AllocateOptions options = {}) const {
    return Future<std::vector<DeviceRef<T>>>(AllocateGroupBytes(
        counts, internal::Elements::Of<T>(1), spread, options));
  }

  // Books `bytes`, or kWholeDevice, and maps nothing. The device's cached pages
  // go back to the driver before the reply. From then on, use outside the
  // service counts as the larger of what is booked and what is measured. The
  // options that shape a buffer are ignored.
  Future<Reservation> Reserve(uint64_t bytes,
                              AllocateOptions options = {}) const;
  // As AllocateGroup, for reservations.
  Future<std::vector<Reservation>> ReserveGroup(
      std::span<const uint64_t> bytes, Spread spread,
      AllocateOptions options = {}) const;

  // The index of the device that the policy prefers among those that meet the
  // hints. It books nothing, and does not wait.
  Future<int> Choose(AllocateOptions hints = {}) const;

  // What Allocate would make of each device now. It changes nothing.
  template <typename T>
  Future<Explanation> Explain(size_t count,
                              AllocateOptions options = {}) const {
    return ExplainBytes(internal::Elements::Of<T>(count), options);
  }

  // A new buffer on another device, with the bytes that `buffer` has after the
  // copies sent before this. Later copies into `buffer` wait for it, and old
  // handles stay valid. It fails as Allocate and Copy do.
  //
  // Where `options` leave them at their defaults, it has the old one's tenant,
  // label, kind, alignment, priority, affinity key and least compute
  // capability. Migrations may take a tenant over its quota, to twice it.
  template <typename T>
  Future<DeviceRef<T>> Migrate(const DeviceRef<T>& buffer,
                               AllocateOptions options = {}) const {
    return Future<DeviceRef<T>>(
        MigrateBytes(ViewOf(buffer), alignof(T), options));
  }

  // Refuses new allocations on a device, while copies go on, and replies once
  // no buffer or reservation is live there. DeadlineExceeded names the holders.
  // Whatever the reply, the device stays out of use until Resume, which cancels
  // a Drain that is still waiting.
  Future<void> Drain(int device,
                     absl::Duration timeout = absl::InfiniteDuration()) const;
  // Takes effect at once. It fails as a request on that device would.
  absl::Status Resume(int device) const;

  // Allocates `count` uninitialised elements from the pinned pool. It is
  // ResourceExhausted at max_pinned_bytes.
  template <typename T>
  Future<PinnedBuf<T>> AllocatePinned(size_t count,
                                      PinnedOptions options = {}) const {
    return Future<PinnedBuf<T>>(
        AllocatePinnedBytes(internal::Elements::Of<T>(count), options));
  }

  // Pins the caller's own memory, which does not count against the pinned pool.
  // It is unpinned when the last handle and request let go, and `keep_alive`,
  // which may be null, is released after that, or before a failure is reported.
  // A range within one that is pinned here shares that pin and prolongs it; any
  // other overlap is InvalidArgument. The driver's refusal keeps its reason.
  //
  // CUDA holds up every thread's copies while it pins. To unpin, which happens
  // on the thread that lets go, it also waits for running kernels.
  template <typename T, size_t Extent>
  Future<PinnedBuf<T>> Pin(std::span<T, Extent> range,
                           Owner keep_alive = nullptr,
                           PinFlags flags = {}) const {
    return Future<PinnedBuf<T>>(PinBytes(std::as_bytes(range),
                                         std::is_const_v<T>,
                                         std::move(keep_alive), flags));
  }

  // What kind of memory is at an address, and whose. It asks the driver about
  // those that are not the service's, on this thread.
  absl::StatusOr<PointerInfo> Locate(const void* pointer) const;

  // Copies between handles of one element type and length, at least one of them
  // a DeviceRef. The request keeps both alive. Copies act in the order of the
  // calls, on any devices, with no wait between them. A copy that fails leaves
  // its destination unspecified, and later ones still run, so check each reply.
  // InvalidArgument if the lengths differ, the ranges overlap, or a handle is
  // another service's.
  template <internal::AnyHandle To, internal::SourceFor<To> From>
  Future<void> Copy(const To& to, const From& from,
                    CopyOptions options = {}) const {
    return CopyBytes(ViewOf(to), ViewOf(from), sizeof(typename To::value_type),
                     options);
  }

  // All of a list as one request.
  Future<void> CopyMany(CopyList list, CopyOptions options = {}) const;

  // Sets every element to `value`, in order with the copies.
  template <typename T>
  Future<void> Fill(const DeviceRef<T>& to,
                    const std::type_identity_t<T>& value,
                    CopyOptions options = {}) const {
    static_assert(!std::is_const_v<T>,
                  "a buffer of const elements cannot be filled");
    return FillBytes(ViewOf(to), std::as_bytes(std::span(&value, 1)), options);
  }

  // As Device's, for the pinned pool.
  Future<MemoryStats> HostMemoryStats() const;
  Future<void> ResetHostPeakStats() const;
  Future<void> ResetHostAccumulatedStats() const;
  Future<std::vector<LiveBuffer>> HostSnapshot() const;

  // Gives the pinned pages that no buffer uses back to the system.
  Future<void> EmptyHostCache() const;

  // Device::Health of each device.
  std::vector<DeviceState> Health() const;
  // Calls `callback` with that, on a thread of its own: now, and within 20 ms
  // or so of each change of load or health. Changes that come during a call are
  // merged into the next, so a slow one holds nobody up. What it throws is
  // logged, and the span is good for the call. FailedPrecondition after
  // Shutdown.
  absl::StatusOr<Subscription> Subscribe(
      std::function<void(std::span<const DeviceState>)> callback) const;

  // Refuses new requests, cancels those that wait for memory, finishes the rest
  // and their callbacks, and joins the service's threads. Buffers stay valid.
  // It may be called again, or never; from a callback it starts all that and
  // returns.
  //
  // What is unfinished at the deadline is cancelled. Work that has reached a
  // device cannot be, nor can a callback: if any is left 250 ms later, this
  // returns DeadlineExceeded, and the stop goes on in the background.
  absl::Status Shutdown(absl::Time deadline);
  // The same, where the deadline comes once a device is stalled and the others
  // are idle, or have finished nothing for `stall_timeout`.
  void Shutdown();

 private:
  friend class PinnedResource;
  friend struct internal::Access;

  explicit Service(std::shared_ptr<internal::Runtime> runtime)
      : runtime_(std::move(runtime)) {}

  internal::StatePtr<internal::View> AllocateBytes(
      internal::Elements elements, const AllocateOptions& options) const;
  internal::StatePtr<std::vector<internal::View>> AllocateGroupBytes(
      std::span<const size_t> counts, internal::Elements element, Spread spread,
      const AllocateOptions& options) const;
  Future<Explanation> ExplainBytes(internal::Elements elements,
                                   const AllocateOptions& options) const;
  internal::StatePtr<internal::View> MigrateBytes(
      const internal::View& buffer, size_t alignment,
      const AllocateOptions& options) const;
  internal::StatePtr<internal::View> AllocatePinnedBytes(
      internal::Elements elements, const PinnedOptions& options) const;
  internal::StatePtr<internal::View> PinBytes(std::span<const std::byte> range,
                                              bool is_const, Owner keep_alive,
                                              PinFlags flags) const;
  Future<void> FillBytes(const internal::View& to,
                         std::span<const std::byte> value,
                         const CopyOptions& options) const;
  Future<void> CopyBytes(const internal::View& to, const internal::View& from,
                         size_t element_bytes,
                         const CopyOptions& options) const;

  std::shared_ptr<internal::Runtime> runtime_;
};

}  // namespace berth

#endif  // BERTH_SERVICE_H_
