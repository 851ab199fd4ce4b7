// The interface between Berth and a kind of hardware. Include it to write a
// back end; examples/backend has a whole one.
//
// Only the pure virtual functions are needed. The rest, and any that are added
// later, default to "cannot", which Capabilities must then say too. Errors are
// statuses: ResourceExhausted for want of memory, and DataLoss if the hardware
// can do nothing more.

#ifndef BERTH_BACKEND_H_
#define BERTH_BACKEND_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/backend/copy_queue.h"
#include "berth/backend/memory_source.h"
#include "berth/backend/stream.h"
#include "berth/pointers.h"
#include "berth/properties.h"
#include "berth/stream_view.h"

namespace berth::backend {

struct QueueOptions {
  // Prepare for Route::kKernel. That pins memory, so it is not for actors.
  bool kernel = false;
};

// What the driver says of an address.
struct Location {
  MemoryKind kind = MemoryKind::kOrdinary;
  // For kDevice.
  int ordinal = -1;
};

// One piece of hardware, opened: a GPU, or the host. Several devices may be cut
// from it. Thread-safe, and no call changes the caller's current device.
// Berth shares ownership of it, and may destroy it on any thread, also after
// the service is gone.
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

  // DataLoss if the hardware has failed. It is asked when other hardware has,
  // or a call has said so, and must not wait.
  virtual absl::Status Probe() { return absl::OkStatus(); }

  // For Capabilities::streams, these four.
  virtual absl::StatusOr<std::shared_ptr<Stream>> CreateStream(
      bool /*high_priority*/) {
    return Lacks("streams");
  }
  virtual absl::StatusOr<std::shared_ptr<Stream>> WrapStream(
      StreamView /*stream*/) {
    return Lacks("streams");
  }
  virtual absl::StatusOr<std::shared_ptr<Event>> CreateEvent(bool /*timing*/) {
    return Lacks("streams");
  }
  // Marks where the application's stream or event stands now. Null if there is
  // nothing to wait for.
  virtual absl::StatusOr<std::unique_ptr<Fence>> Capture(After /*after*/) {
    return Lacks("streams");
  }
  // Marks all the work that is queued now, on any stream that can reach this
  // processor's memory. Null if there is nothing to wait for. A back end that
  // cannot mark that work may wait for it instead.
  virtual absl::StatusOr<std::unique_ptr<Fence>> CaptureAll() {
    return Lacks("fence for all streams");
  }
  // For Capabilities::graphs: InvalidArgument if the stream is capturing one.
  // An arena asks at each allocation and free, so it must be quick.
  virtual absl::Status CheckNotCapturing(StreamView /*stream*/) {
    return absl::OkStatus();
  }

  // Pins host memory for all that were opened with this one, until the region
  // is destroyed. Berth passes no range that overlaps another.
  virtual absl::StatusOr<std::unique_ptr<Region>> Pin(
      std::span<const std::byte> /*range*/, bool /*read_only*/) {
    return Lacks("pinning");
  }

  // For an address outside the service's pools, on any of the back end's
  // processors.
  virtual absl::StatusOr<Location> Locate(const void* /*pointer*/) {
    return Location();
  }
  // That another library's allocation is memory of this processor. By default
  // the caller is trusted.
  virtual absl::Status CheckRange(const void* /*data*/, uint64_t /*bytes*/) {
    return absl::OkStatus();
  }

  // Whether the driver offers a direct link to `other`, which was opened with
  // this one and is not this one.
  virtual bool Reaches(const Processor& /*other*/) const { return false; }

  // Lets every processor with a direct link use the device memory that is
  // mapped from now on, and not only those that were opened with this one.
  virtual void GrantAccessToAllPeers() {}

  // Prepares for Direction::kPeer from `source`, which was opened with this
  // one. An error means that there is no direct link. It may block.
  virtual absl::Status OpenLinkFrom(Processor& /*source*/) {
    return Lacks("peer links");
  }

 private:
  static absl::Status Lacks(const char* feature) {
    return absl::UnimplementedError(std::string("this back end has no ") +
                                    feature);
  }
};

struct OpenOptions {
  bool copy_kernel = true;
};

// See Accelerator.
struct Identity {
  // Lower-case letters, digits and underscores.
  std::string name = {};
  std::string torch_device_type = "privateuseone";
  std::string nixl_memory_type = "VRAM";
  // Detection prefers the highest that is available. cuda has 100 and cpu 0, so
  // a negative one is used only by name.
  int rank = 1;
};

// What Backend::Bind does about the processor's context.
enum class Binding : uint8_t {
  // Creates it if need be, and keeps it for good.
  kCreate,
  // Keeps it for good if there is one, and else leaves the thread with none.
  kIfActive,
  // An open Processor keeps it for as long as it is bound.
  kBorrow,
};

// Thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual Identity identity() const = 0;

  // The memory of each processor, by ordinal. It creates no context. NotFound
  // means that there are none; any other error, that something is broken.
  virtual absl::StatusOr<std::vector<uint64_t>> Enumerate() = 0;

  // Whether devices may add up to more than that, because memory is committed
  // only when touched.
  virtual bool overcommits() const { return false; }

  // Opens distinct processors, and touches no other.
  virtual absl::StatusOr<std::vector<std::shared_ptr<Processor>>> Open(
      std::span<const int> ordinals, const OpenOptions& options) = 0;

  // For a driver that has a current device of its own: the calling thread's, if
  // it has one. It creates no context.
  virtual absl::StatusOr<std::optional<int>> BoundOrdinal() {
    return std::nullopt;
  }
  // Sets that.
  virtual absl::Status Bind(int /*ordinal*/, Binding /*binding*/) {
    return absl::OkStatus();
  }
  // Exactly what the thread has bound, and the way back to it.
  virtual void* SaveBinding() { return nullptr; }
  virtual void RestoreBinding(void* /*saved*/) {}
};

// Makes a back end known, until the process ends, to Options::devices and to
// Accelerator. Thread-safe. InvalidArgument for a null one or a bad name, and
// AlreadyExists for a name that is taken.
absl::Status Register(std::unique_ptr<Backend> backend);

}  // namespace berth::backend

#endif  // BERTH_BACKEND_H_
