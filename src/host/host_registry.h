#ifndef BERTH_HOST_HOST_REGISTRY_H_
#define BERTH_HOST_HOST_REGISTRY_H_

#include <condition_variable>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "berth/owner.h"
#include "core/extent.h"

namespace berth::internal {

// The ranges of the application's own memory that one service has pinned. Each
// pinned range keeps the registry alive. Thread-safe.
class HostRegistry : public std::enable_shared_from_this<HostRegistry> {
 public:
  // `processors` has an entry for each device.
  explicit HostRegistry(std::span<const std::shared_ptr<Processor>> processors);

  // Unimplemented unless every back end can pin (read-only, if `read_only`).
  absl::Status CheckSupported(bool read_only) const;
  // Pins `range`, or shares an existing pin that covers it. Dropping the result
  // releases the pin and then `keep_alive`. Blocks. Calls must not overlap.
  absl::StatusOr<Owner> Pin(std::span<const std::byte> range, bool read_only,
                            Owner keep_alive);

  bool Contains(const void* pointer) const;

 private:
  class PinnedRange;
  struct Entry {
    uintptr_t end;
    bool read_only;
    // Expired while the range is being unpinned.
    std::weak_ptr<PinnedRange> pinned;
  };
  using Entries = std::map<uintptr_t, Entry>;

  // Returns the pin that covers `extent`, or null if no pin overlaps it. Fails
  // for a partial overlap, or a read-only pin when `read_only` is false.
  absl::StatusOr<std::shared_ptr<PinnedRange>> FindCoveringPin(Extent extent,
                                                               bool read_only);
  Entries::const_iterator FindOverlap(Extent extent) const;

  // One processor for each back end, since a pin applies to the whole back end.
  std::vector<std::shared_ptr<Processor>> processors_;
  mutable std::mutex mutex_;
  std::condition_variable unpinned_;
  // Keyed by start address.
  Entries entries_;
};

}  // namespace berth::internal

#endif  // BERTH_HOST_HOST_REGISTRY_H_
