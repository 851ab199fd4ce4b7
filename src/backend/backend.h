// The interface between Berth and a kind of hardware.

#ifndef BERTH_BACKEND_BACKEND_H_
#define BERTH_BACKEND_BACKEND_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/copy_queue.h"
#include "backend/memory_source.h"
#include "berth/properties.h"
#include "berth/stream_view.h"

namespace berth::internal {

struct QueueOptions {
  // Prepare for Route::kKernel. That pins memory, so it is not for actors.
  bool kernel = false;
};

// One piece of hardware, opened: a GPU, or the host. Several devices may be cut
// from it. Thread-safe, and no call changes the caller's current device.
class Processor {
 public:
  virtual ~Processor() = default;

  virtual const DeviceProperties& properties() const = 0;

  // Makes later calls on this thread cheaper. Only for Berth's own threads.
  virtual void BindThisThread() {}

  virtual std::shared_ptr<MemorySource> device_memory() = 0;
  // Pinned memory near this processor, usable by all that were opened with it.
  virtual std::shared_ptr<MemorySource> pinned_memory() = 0;

  virtual absl::StatusOr<std::unique_ptr<CopyQueue>> CreateQueue(
      QueueOptions options) = 0;

  // Marks where the application's stream or event stands now. Null if there is
  // nothing to wait for.
  virtual absl::StatusOr<std::unique_ptr<Fence>> Capture(After after) = 0;

  // That another library's allocation is memory of this processor.
  virtual absl::Status CheckRange(const void* data, uint64_t bytes) = 0;

  // Whether the driver offers a direct link to `other`, which was opened with
  // this one and is not this one.
  virtual bool Reaches(const Processor& /*other*/) const { return false; }

  // Prepares for Direction::kPeer from `source`, which was opened with this
  // one. An error means that there is no direct link. It may block.
  virtual absl::Status OpenLinkFrom(Processor& /*source*/) {
    return absl::UnimplementedError("this back end has no peer links");
  }
};

struct OpenOptions {
  bool copy_kernel = true;
};

class Backend {
 public:
  virtual ~Backend() = default;

  // The memory of each processor, by ordinal. It creates no context. NotFound
  // means that there are none; any other error, that something is broken.
  virtual absl::StatusOr<std::vector<uint64_t>> Enumerate() = 0;

  // Whether devices may add up to more than that, because memory is committed
  // only when touched.
  virtual bool overcommits() const { return false; }

  // Opens distinct processors, and touches no other.
  virtual absl::StatusOr<std::vector<std::shared_ptr<Processor>>> Open(
      std::span<const int> ordinals, const OpenOptions& options) = 0;
};

}  // namespace berth::internal

#endif  // BERTH_BACKEND_BACKEND_H_
