// The interface between Berth and a kind of hardware. Include it to write a
// back end; examples/backend has a complete example.
//
// Only the pure virtual functions are required. The other functions, and any
// added later, default to "unsupported", and the Capabilities that a back end
// reports must match what it implements. Errors are statuses: ResourceExhausted
// when out of memory, and DataLoss if the hardware has failed for good.

#ifndef BERTH_BACKEND_H_
#define BERTH_BACKEND_H_

#include <cstddef>
#include <cstdint>
#include <functional>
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
  // Whether the queue should support Berth's copy kernel (Route::kKernel).
  // Creating such a queue pins memory, which can block, so Berth never creates
  // one on a thread that handles requests (an actor's thread).
  bool kernel = false;
  // If set, the queue may call this on any thread when a batch has finished.
  // Berth then calls Retire at once, rather than at its next poll.
  std::function<void()> wake = nullptr;
};

// Which kind of memory an address is in, according to the driver.
struct Location {
  MemoryKind kind = MemoryKind::kOrdinary;
  // The processor that owns the memory, if `kind` is kDevice.
  int ordinal = -1;
};

// An opened GPU or, for the cpu back end, the host. Its memory may be split
// among several of Berth's devices. Thread-safe, and no call changes the
// caller's current device. Berth shares ownership of a Processor, and may
// destroy it on any thread, even after the service is gone.
class Processor {
 public:
  virtual ~Processor() = default;

  virtual const DeviceProperties& properties() const = 0;

  // Whether copies run on engines of their own, as on a GPU. If so, Berth sizes
  // batches for PCIe, and avoids its copy kernel while other kernels delay it.
  virtual bool has_copy_engines() const { return true; }

  // Makes this processor current on the calling thread permanently, so that
  // later calls are cheaper. Berth calls this only on threads that it owns.
  virtual void BindThisThread() {}

  virtual std::shared_ptr<MemorySource> device_memory() = 0;
  // Pinned host memory near this processor. Every processor from the same
  // Backend::Open call can use it. If a service's GPUs are of several back
  // ends, its pinned pool comes from the one of highest rank.
  virtual std::shared_ptr<MemorySource> pinned_memory() = 0;

  virtual absl::StatusOr<std::unique_ptr<CopyQueue>> CreateQueue(
      QueueOptions options) = 0;

  // Returns DataLoss if the hardware has failed. Berth calls this when any
  // processor has failed or a call has returned DataLoss. Must not block.
  virtual absl::Status Probe() { return absl::OkStatus(); }

  // A back end that reports Capabilities::streams must implement CreateStream,
  // WrapStream, CreateEvent and Capture.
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
  // Returns a fence (a pollable marker, like a recorded event) that passes when
  // the work now queued on the application's stream `after`, or before its
  // event `after`, has finished. Returns null if no such work is pending.
  virtual absl::StatusOr<std::unique_ptr<Fence>> Capture(After /*after*/) {
    return Lacks("streams");
  }
  // Returns a fence that passes when all work now queued on any stream that can
  // access this processor's memory has finished. Returns null if no such work
  // is pending. A back end that cannot make such a fence may block until the
  // work is done instead.
  virtual absl::StatusOr<std::unique_ptr<Fence>> CaptureAll() {
    return Lacks("fence for all streams");
  }
  // For a back end whose fences take a moment to pass even on an idle stream:
  // blocks for that moment, for the latest fence from Capture.
  virtual void AwaitIdleFence() {}
  // Returns InvalidArgument if the stream is capturing a graph. A back end that
  // reports Capabilities::graphs must implement this. An Arena calls this at
  // each allocation and free, so it must be fast.
  virtual absl::Status CheckNotCapturing(StreamView /*stream*/) {
    return absl::OkStatus();
  }

  // Pins host memory, for every processor from the same Backend::Open call,
  // until the region is destroyed. Berth never pins overlapping ranges.
  virtual absl::StatusOr<std::unique_ptr<Region>> Pin(
      std::span<const std::byte> /*range*/, bool /*read_only*/) {
    return Lacks("pinning");
  }

  // Reports which kind of memory an address is in. Called for addresses that
  // are not in the service's own memory pools. The address may belong to any of
  // the back end's processors.
  virtual absl::StatusOr<Location> Locate(const void* /*pointer*/) {
    return Location();
  }
  // Checks that a range that another library allocated is this processor's
  // memory. By default the caller is trusted.
  virtual absl::Status CheckRange(const void* /*data*/, uint64_t /*bytes*/) {
    return absl::OkStatus();
  }

  // Whether this processor has direct peer access to `other`, a different
  // processor from the same Backend::Open call.
  virtual bool Reaches(const Processor& /*other*/) const { return false; }

  // Gives every peer with a direct link access to device memory mapped from now
  // on. By default only peers from the same Backend::Open call have access.
  virtual void GrantAccessToAllPeers() {}

  // Enables Direction::kPeer copies from `source`, a processor from the same
  // Backend::Open call. An error means that there is no direct link. May block.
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

// A back end's names and priority. Accelerator reports the same names.
struct Identity {
  // Lower-case letters, digits and underscores.
  std::string name = {};
  std::string torch_device_type = "privateuseone";
  std::string nixl_memory_type = "VRAM";
  // Automatic detection picks the available back end of highest rank. cuda has
  // 100, and opencl and cpu have 0, so a back end of negative rank is used only
  // when named.
  int rank = 1;
  // A second name, if not empty, for the processors with
  // Description::has_alias. They are numbered from 0 under it.
  std::string alias = {};
};

// What is known of a processor before it is opened.
struct Description {
  // The product's name. May be empty.
  std::string name = {};
  // Why the processor cannot be opened: Unimplemented if it lacks a feature
  // that the back end needs, and another error if its driver is broken.
  absl::Status usable = absl::OkStatus();
  // Whether automatic detection may pick it.
  bool automatic = true;
  bool has_alias = false;
};

// How Backend::Bind treats the processor's driver context.
enum class Binding : uint8_t {
  // Creates the context if needed, and retains it until the process ends.
  kCreate,
  // If the context already exists, retains it until the process ends. Otherwise
  // leaves the thread with no current context.
  kIfActive,
  // Does not retain the context, because an open Processor keeps the context
  // alive for as long as it is current.
  kBorrow,
};

// Lists and opens the processors of one kind of hardware. Thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual Identity identity() const = 0;

  // Each processor's memory size in bytes, by ordinal. Creates no context.
  // NotFound means no processors; any other error means a broken driver.
  virtual absl::StatusOr<std::vector<uint64_t>> Enumerate() = 0;

  // Describes a processor that Enumerate has listed. Creates no context.
  virtual Description Describe(int /*ordinal*/) { return {}; }

  // Whether the sizes of the Berth devices that share a processor may add up to
  // more than the size from Enumerate, because memory is committed only when
  // touched.
  virtual bool overcommits() const { return false; }

  // Opens the processors in `ordinals`, which are distinct, and no others.
  virtual absl::StatusOr<std::vector<std::shared_ptr<Processor>>> Open(
      std::span<const int> ordinals, const OpenOptions& options) = 0;

  // The calling thread's current device, if the driver has that notion (as CUDA
  // does) and a device is set. Creates no context.
  virtual absl::StatusOr<std::optional<int>> BoundOrdinal() {
    return std::nullopt;
  }
  // Sets the calling thread's current device in the driver.
  virtual absl::Status Bind(int /*ordinal*/, Binding /*binding*/) {
    return absl::OkStatus();
  }
  // Save and restore the calling thread's exact driver context.
  virtual void* SaveBinding() { return nullptr; }
  virtual void RestoreBinding(void* /*saved*/) {}
};

// Makes a back end available to Options::devices and Accelerator until the
// process ends. Thread-safe. InvalidArgument for a null pointer or a bad name,
// and AlreadyExists for a name that is taken.
absl::Status Register(std::unique_ptr<Backend> backend);

}  // namespace berth::backend

#endif  // BERTH_BACKEND_H_
