#ifndef BERTH_SERVICE_H_
#define BERTH_SERVICE_H_

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "berth/copy_list.h"
#include "berth/device.h"
#include "berth/device_ref.h"
#include "berth/future.h"
#include "berth/options.h"
#include "berth/pinned_buf.h"
#include "berth/stats.h"

namespace berth {

// Owns an actor for each device, and the pinned pool. Thread-safe. A process
// may run several services, but their buffers do not mix.
//
// Requests return at once, and each is answered exactly once. One that is
// refused at the door is ready() when the call returns.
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

  // Why `auto` took the CPU. Empty if it did not.
  std::string fallback_reason() const;

  // Allocates `count` elements on the device that the policy prefers among
  // those with room. ResourceExhausted says why not, device by device.
  template <typename T>
  Future<DeviceRef<T>> Allocate(size_t count,
                                AllocateOptions options = {}) const {
    return Future<DeviceRef<T>>(
        AllocateBytes(internal::Elements::Of<T>(count), options));
  }

  // Allocates `count` uninitialised elements from the pinned pool.
  template <typename T>
  Future<PinnedBuf<T>> AllocatePinned(size_t count,
                                      PinnedOptions options = {}) const {
    return Future<PinnedBuf<T>>(
        AllocatePinnedBytes(internal::Elements::Of<T>(count), options));
  }

  // Copies between handles of one element type and length, at least one of them
  // a DeviceRef. The request keeps both alive. Copies that touch one device act
  // in the order of the calls, with no wait between them. A copy that fails
  // leaves its destination unspecified.
  template <internal::AnyHandle To, internal::SourceFor<To> From>
  Future<void> Copy(const To& to, const From& from,
                    CopyOptions options = {}) const {
    return CopyBytes(ViewOf(to), ViewOf(from), sizeof(typename To::value_type),
                     options);
  }

  // All of a list as one request.
  Future<void> CopyMany(CopyList list, CopyOptions options = {}) const;

  Future<MemoryStats> HostMemoryStats() const;

  // Gives the pinned pages that no buffer uses back to the system.
  Future<void> EmptyHostCache() const;

  // Refuses new requests, cancels those that wait for memory, finishes the rest
  // and their callbacks, and joins the service's threads. Buffers stay valid.
  // It may be called again; from a callback it starts all that and returns.
  void Shutdown();

 private:
  friend class PinnedResource;

  explicit Service(std::shared_ptr<internal::Runtime> runtime)
      : runtime_(std::move(runtime)) {}

  internal::StatePtr<internal::View> AllocateBytes(
      internal::Elements elements, const AllocateOptions& options) const;
  internal::StatePtr<internal::View> AllocatePinnedBytes(
      internal::Elements elements, const PinnedOptions& options) const;
  Future<void> CopyBytes(const internal::View& to, const internal::View& from,
                         size_t element_bytes,
                         const CopyOptions& options) const;

  std::shared_ptr<internal::Runtime> runtime_;
};

}  // namespace berth

#endif  // BERTH_SERVICE_H_
