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
#include "berth/any_buffer.h"
#include "berth/copy_list.h"
#include "berth/device.h"
#include "berth/device_ref.h"
#include "berth/future.h"
#include "berth/internal/access.h"
#include "berth/options.h"
#include "berth/pinned_buf.h"
#include "berth/placement.h"
#include "berth/pointers.h"
#include "berth/residency.h"
#include "berth/stats.h"
#include "berth/subscription.h"

namespace berth {

// Berth's entry point: allocates, places and copies memory on a set of devices.
// A service owns an actor (a thread that handles requests) for each device, and
// the pinned host memory pool. Thread-safe. A process may run several services,
// but a buffer works only with the service that made it.
//
// Requests return at once, unless `wait_for_room` is set, and each is answered
// exactly once. If the checks made on the caller's thread refuse a request, its
// future is already ready(). Options and spans are read only during the call.
// Any request can give
//   - InvalidArgument or OutOfRange, for bad arguments;
//   - Unavailable, if its queue is full;
//   - DataLoss, if its device has failed;
//   - FailedPrecondition, after Shutdown, in a forked child, or if the service
//     was moved from.
class Service {
 public:
  // Opens the devices and starts the service. InvalidArgument for bad options,
  // and NotFound if the devices are absent. Blocks until kernels that are
  // already running finish, if it has to load the copy kernel.
  static absl::StatusOr<Service> Start(const Options& options = {});

  Service(Service&&) noexcept = default;
  Service& operator=(Service&& other) noexcept;
  // Calls Shutdown().
  ~Service();

  int device_count() const;
  // An invalid handle if there is no such device.
  Device device(int index) const;
  // The service's first device on the hardware with a name such as "cuda:1" or
  // "cpu". InvalidArgument for a bad name; NotFound if there is no such device.
  absl::StatusOr<Device> FindDevice(std::string_view name) const;

  // Why Options::devices = "auto" fell back to the CPU. Empty if it did not.
  std::string fallback_reason() const;

  // Allocates `count` elements on the device that the policy prefers among
  // those with room. If none has room, the error gives each device's reason: it
  // is ResourceExhausted, or DeadlineExceeded once `wait` runs out. A request
  // that can never fit fails at once.
  template <typename T>
  Future<DeviceRef<T>> Allocate(size_t count,
                                AllocateOptions options = {}) const {
    return Future<DeviceRef<T>>(
        AllocateBytes(internal::Elements::Of<T>(count), options));
  }

  // Allocates a buffer for each of `counts`, in that order: all of them or
  // none. A group holds no memory while it waits, so groups cannot deadlock. A
  // group has from 1 to 4096 members.
  template <typename T>
  Future<std::vector<DeviceRef<T>>> AllocateGroup(
      std::span<const size_t> counts, Spread spread,
      AllocateOptions options = {}) const {
    return Future<std::vector<DeviceRef<T>>>(AllocateGroupBytes(
        counts, internal::Elements::Of<T>(1), spread, options));
  }

  // Sets aside `bytes`, or kWholeDevice, on one device, for a job that
  // allocates the memory itself. The device's cached pages go back to the
  // driver before the reply. Once the job allocates, the driver also reports
  // that memory as used outside the service. To avoid counting it twice, Berth
  // counts the larger of the reserved bytes and the measured outside use, not
  // their sum. Options that apply only to buffers, such as `alignment`, are
  // ignored.
  Future<Reservation> Reserve(uint64_t bytes,
                              AllocateOptions options = {}) const;
  // As AllocateGroup, for reservations.
  Future<std::vector<Reservation>> ReserveGroup(
      std::span<const uint64_t> bytes, Spread spread,
      AllocateOptions options = {}) const;

  // The index of the device that the policy prefers among those that meet the
  // hints. Reserves no memory, and does not wait for memory.
  Future<int> Choose(AllocateOptions hints = {}) const;

  // Reports, for each device, the score that Allocate would give it now, or why
  // Allocate would rule it out. Allocates nothing.
  template <typename T>
  Future<Explanation> Explain(size_t count,
                              AllocateOptions options = {}) const {
    return ExplainBytes(internal::Elements::Of<T>(count), options);
  }

  // Copies `buffer` to a new buffer on another device. The copy includes the
  // writes requested before this call, and later copies into `buffer` wait for
  // the migration's copy. Handles on the old buffer stay valid. Fails as
  // Allocate and Copy do.
  //
  // The new buffer inherits the old one's tenant, label, kind, alignment,
  // priority, affinity key and minimum compute capability, unless `options`
  // sets them to other than the default. Both buffers count against the
  // tenant's quota, so migrations may take a tenant up to twice its quota.
  template <typename T>
  Future<DeviceRef<T>> Migrate(const DeviceRef<T>& buffer,
                               AllocateOptions options = {}) const {
    return Future<DeviceRef<T>>(
        MigrateBytes(ViewOf(buffer), alignof(T), options));
  }

  // Brings the pages of `reads` and `writes` back to their devices, spilling
  // others if it must, and keeps them there for the life of the Residency. It
  // gets all of them or none, and holds nothing while it waits. The reply comes
  // after earlier requests that conflict with these accesses. If there are
  // none, and the pages are resident, the future is ready() at once.
  //
  // The lists may have slices, and buffers of other kinds, which are ignored. A
  // write to a buffer that is only in `reads` can be lost. Fails for lack of
  // memory as Allocate does, and with DataLoss if the pages were to be read
  // from a checkpoint's file that has changed.
  Future<Residency> MakeResident(const std::vector<AnyBuffer>& reads,
                                 const std::vector<WritableBuffer>& writes,
                                 ResidencyOptions options = {}) const;

  // Spills the pages of `buffers`, once their earlier requests and residencies
  // have ended, and returns the memory to the driver. InvalidArgument for a
  // buffer that is not kSpillable, and ResourceExhausted if the bytes would
  // exceed Options::max_spilled_bytes.
  Future<void> Spill(const std::vector<AnyBuffer>& buffers) const;

  // Like Spill, but does not keep the bytes, which read as zeros afterwards.
  // It is ordered as a Fill is, so later requests on `buffers` wait for it.
  Future<void> Discard(const std::vector<WritableBuffer>& buffers) const;

  // Refuses new allocations on a device, while copies continue, and replies
  // once no buffer or reservation is live there. After `timeout` the reply is
  // DeadlineExceeded, and names what still holds memory. Whatever the reply,
  // the device takes no allocations until Resume.
  Future<void> Drain(int device,
                     absl::Duration timeout = absl::InfiniteDuration()) const;
  // Lets a drained device take allocations again at once, and cancels a Drain
  // that is still waiting. Returns the same errors as any request on that
  // device.
  absl::Status Resume(int device) const;

  // Allocates `count` uninitialised elements from the pinned pool.
  // ResourceExhausted if the pool would exceed Options::max_pinned_bytes.
  template <typename T>
  Future<PinnedBuf<T>> AllocatePinned(size_t count,
                                      PinnedOptions options = {}) const {
    return Future<PinnedBuf<T>>(
        AllocatePinnedBytes(internal::Elements::Of<T>(count), options));
  }

  // Pins the caller's own memory, which does not count against the pinned pool.
  // The memory is unpinned once no handle or request refers to it.
  // `keep_alive`, which may be null, is released after that, or before a
  // failure is reported. A range inside one that this service has pinned shares
  // that pin and extends its life; any other overlap is InvalidArgument. Driver
  // errors are passed on.
  //
  // CUDA blocks every thread's copies while it pins or unpins. Unpinning runs
  // on the thread that drops the last reference, and also waits for running
  // kernels.
  template <typename T, size_t Extent>
  Future<PinnedBuf<T>> Pin(std::span<T, Extent> range,
                           Owner keep_alive = nullptr,
                           PinFlags flags = {}) const {
    return Future<PinnedBuf<T>>(PinBytes(std::as_bytes(range),
                                         std::is_const_v<T>,
                                         std::move(keep_alive), flags));
  }

  // Reports what kind of memory is at an address, and which device has it. For
  // memory that is not the service's, queries the driver on the calling thread.
  absl::StatusOr<PointerInfo> Locate(const void* pointer) const;

  // Copies between handles with the same element type and length, at least one
  // of them a DeviceRef or a FileRange. The request keeps both alive. Copies
  // take effect in call order, even across devices, so the caller need not wait
  // between them. A copy that fails leaves its destination unspecified, and
  // later copies still run, so check each reply. InvalidArgument if the lengths
  // differ, the ranges overlap, or a handle is another service's.
  template <internal::AnyHandle To, internal::SourceFor<To> From>
  Future<void> Copy(const To& to, const From& from,
                    CopyOptions options = {}) const {
    return CopyBytes(ViewOf(to), ViewOf(from), sizeof(typename To::value_type),
                     options);
  }

  // Runs all the copies in `list` as one request, with one reply.
  Future<void> CopyMany(CopyList list, CopyOptions options = {}) const;

  // Sets every element to `value`. Ordered with other requests as a Copy is.
  template <typename T>
  Future<void> Fill(const DeviceRef<T>& to,
                    const std::type_identity_t<T>& value,
                    CopyOptions options = {}) const {
    static_assert(!std::is_const_v<T>,
                  "a buffer of const elements cannot be filled");
    return FillBytes(ViewOf(to), std::as_bytes(std::span(&value, 1)), options);
  }

  // Like Device's MemoryStats, ResetPeakStats, ResetAccumulatedStats and
  // Snapshot, but for the pool of pinned host memory.
  Future<MemoryStats> HostMemoryStats() const;
  Future<void> ResetHostPeakStats() const;
  Future<void> ResetHostAccumulatedStats() const;
  Future<std::vector<LiveBuffer>> HostSnapshot() const;

  // Returns cached pinned pages that no buffer uses to the operating system.
  Future<void> EmptyHostCache() const;

  // Device::Health of each device, in index order.
  std::vector<DeviceState> Health() const;
  // Calls `callback` with the result of Health(), on a dedicated thread: now,
  // and within about 20 ms of each change of load or health. Changes during a
  // call are merged into the next call, so a slow callback delays nothing else.
  // Exceptions from it are logged, and the span is valid only during the call.
  // FailedPrecondition after Shutdown.
  absl::StatusOr<Subscription> Subscribe(
      std::function<void(std::span<const DeviceState>)> callback) const;

  // Refuses new requests, cancels those that wait for memory, finishes the rest
  // and their callbacks, and joins the service's threads. Buffers stay valid.
  // Calling Shutdown is optional, and may be repeated. Called from a callback,
  // it starts the shutdown and returns without waiting.
  //
  // Requests still unfinished at the deadline are cancelled. Work already on a
  // device, and callbacks, cannot be cancelled: if any remain 250 ms later,
  // this returns DeadlineExceeded, and the shutdown continues in the
  // background.
  absl::Status Shutdown(absl::Time deadline);
  // Like Shutdown(deadline), with no deadline. It stops waiting for unfinished
  // requests only if one device is stalled, and the other devices are idle or
  // have finished nothing for Options::stall_timeout. It always waits for a
  // file that is being read, written or synced.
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
