#ifndef BERTH_SERVICE_HOST_REGISTRY_H_
#define BERTH_SERVICE_HOST_REGISTRY_H_

#include <condition_variable>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "actors/device_handle.h"
#include "berth/owner.h"
#include "transfer/extent.h"

namespace berth::internal {

// The ranges of the application's own memory that one service has pinned. Their
// handles keep the table alive. Thread-safe.
class HostRegistry : public std::enable_shared_from_this<HostRegistry> {
 public:
  // `devices` are the host's and then the devices'.
  explicit HostRegistry(std::vector<std::shared_ptr<DeviceHandle>> devices);

  // As Service::Pin. It blocks, and is for one thread at a time.
  absl::StatusOr<View> Pin(std::span<const std::byte> range, bool read_only,
                           Owner keep_alive);

  bool Contains(const void* pointer) const;

 private:
  class Registration;
  struct Entry {
    uintptr_t end;
    bool read_only;
    // Expired while it is being unpinned.
    std::weak_ptr<Registration> registration;
  };
  using Entries = std::map<uintptr_t, Entry>;

  absl::Status Check(std::span<const std::byte> range, bool read_only) const;
  // The pin that has all of `extent`, or null if none has any.
  absl::StatusOr<std::shared_ptr<Registration>> FindCover(Extent extent,
                                                          bool read_only);
  Entries::const_iterator FindOverlap(Extent extent) const;

  const std::vector<std::shared_ptr<DeviceHandle>> devices_;
  // One of each back end.
  std::vector<Processor*> processors_;
  mutable std::mutex mutex_;
  std::condition_variable unpinned_;
  // By their first address.
  Entries entries_;
};

}  // namespace berth::internal

#endif  // BERTH_SERVICE_HOST_REGISTRY_H_
