// Settings of a service and of single requests. These structs grow only at the
// end, so designated initialisers keep compiling.

#ifndef BERTH_OPTIONS_H_
#define BERTH_OPTIONS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "absl/time/time.h"
#include "berth/device_ref.h"
#include "berth/device_set.h"
#include "berth/properties.h"
#include "berth/stream_view.h"

namespace berth {

class Policy;

// Describes a request for which no device has room. Options::on_pressure
// receives it by a reference that is valid only during the call.
struct Pressure {
  uint64_t bytes = 0;
  // The devices on which freeing memory could help the allocation.
  DeviceSet devices = {};
  std::string tenant = {};
  // Why each device cannot serve the allocation, in the words of the error that
  // the allocation would fail with.
  std::string cause = {};
};

struct Options {
  // `auto`, or a comma-separated list of BACKEND[:INDEX][=[COUNTx]SIZE], such
  // as `cuda`, `cuda:0,cuda:2`, `cuda:0=4x8GiB`, `opencl:1` or `cpu=4x2GiB`.
  std::string devices = "cuda";

  // How a device is chosen: `balanced`, `least-loaded`, `round-robin`,
  // `random`, `two-choices`, `best-fit`, `least-fragmentation` or `affinity`.
  std::string policy = "balanced";

  // The size limit of the pinned host memory pool. 0 means a quarter of the
  // host's memory, or of the cgroup's limit, as pinned pages cannot be swapped.
  uint64_t max_pinned_bytes = 0;

  // The most unanswered requests; further ones fail with Unavailable. Copies
  // are counted per device, and allocations and queries are counted separately.
  size_t max_queued_requests = 65536;

  // Like `max_queued_requests`, for allocations that may wait for memory.
  size_t max_waiting_requests = 65536;

  // Whether many small copies may be merged into one kernel launch. For small
  // copies the kernel is many times faster than DMA, but it occupies up to 16
  // multiprocessors.
  bool copy_kernel = true;

  // The number of threads that copy pageable memory through pinned staging
  // buffers, and also of those that read and write files. 0 means three
  // quarters of the usable cores, from 2 to 12.
  int staging_threads = 0;

  // Bytes to map on each device, and host bytes to pin, before Start returns,
  // so that the first requests are as fast as later ones.
  uint64_t prefill_device_bytes = 0;
  uint64_t prefill_pinned_bytes = 0;

  // A policy to use instead of `policy`; see <berth/policy.h>. It must not be
  // shared with another running service.
  std::shared_ptr<Policy> custom_policy = nullptr;

  // The seed for the built-in policies that draw random numbers.
  uint64_t policy_seed = 1;

  // The most device memory that each named tenant may hold, over all devices,
  // padding and reservations included. Unlisted tenants have no limit. The
  // empty name sets the quota for requests that name no tenant.
  std::map<std::string, uint64_t> tenant_quotas = {};

  // Device memory to leave for other processes. This amount is subtracted from
  // each device's size, and Berth makes no allocation that would leave the
  // driver with less free memory than this.
  uint64_t headroom_bytes = 0;

  // Called when a request finds no room, even by spilling, so that the
  // application can drop buffers that it only caches. The allocation is retried
  // afterwards. While the allocation waits for memory, the call is repeated, at
  // most every 100 ms. An allocation that is over its tenant's quota causes no
  // call. Calls come one at a time, on a dedicated thread, and may use the
  // service.
  std::function<void(const Pressure&)> on_pressure = nullptr;

  // The most bytes of unanswered copies per device; further copies are refused.
  // A copy above this limit is accepted if it is the only one. Small copies (up
  // to 64 KiB with the default limits) count only toward `max_queued_requests`.
  uint64_t max_queued_bytes = uint64_t{256} << 30;

  // How long a device may make no progress before it counts as stalled. Set it
  // above the application's longest kernel, since a copy may wait for a kernel.
  absl::Duration stall_timeout = absl::Seconds(5);

  // The most host memory that copies of spilled pages may take, over all
  // devices. 0 means half of the host's memory, or of the cgroup's limit.
  uint64_t max_spilled_bytes = 0;
};

enum class AllocationKind : uint8_t {
  // Suballocated from the memory that Berth caches for the device.
  kPooled,
  // The buffer gets pages of its own, so that it can be exported to another
  // process; see <berth/sharing.h>.
  kShareable,
  // A separate driver allocation, for RDMA and storage libraries. Freeing one
  // on CUDA waits for every running kernel, and blocks all copies meanwhile.
  kDedicated,
  // Berth may move the buffer's pages to host memory (spill them) to make room,
  // and brings them back at the same address. Berth's own requests work on the
  // buffer at any time. Your kernels may use data() only under a Residency, or
  // inside Device::Submit. Needs Capabilities::virtual_memory.
  kSpillable,
};

// A placement hint that names a buffer's device, without keeping the buffer
// alive.
class Near {
 public:
  constexpr Near() = default;
  template <typename T>
  Near(const DeviceRef<T>& buffer)  // NOLINT(google-explicit-constructor)
      : device_(buffer.device()) {}

  // The device's index, or -1 if there is no hint.
  constexpr int device() const { return device_; }

 private:
  int device_ = -1;
};

struct AllocateOptions {
  // How long to wait for memory. Zero fails at once.
  absl::Duration wait = absl::ZeroDuration();
  // In bytes: a power of two, up to 1 GiB.
  size_t alignment = 256;
  bool zeroed = false;
  AllocationKind kind = AllocationKind::kPooled;

  // The members from `devices` to `affinity_key` are placement hints.
  // `devices`, `min_compute_capability` and `min_free_bytes` are requirements:
  // a device that does not meet them is never chosen.
  DeviceSet devices = {};
  ComputeCapability min_compute_capability = {};
  // Bytes that must still be free on the device after the allocation.
  uint64_t min_free_bytes = 0;
  // Prefer the given buffer's device, then devices with peer access to it.
  Near near = {};
  // The `affinity` policy sends requests with equal keys to the same device.
  std::optional<uint64_t> affinity_key = std::nullopt;
  // Among allocations that wait for memory, the highest priority goes first.
  // Among kSpillable buffers, the lowest priority is spilled first.
  int priority = 0;
  // The tenant (a named user of the service) whose quota in
  // Options::tenant_quotas is charged. Read only during the call. Memory is
  // zeroed when it passes to another tenant; all requests that name no tenant
  // count as one tenant.
  std::string_view tenant = {};

  // The buffer's name in Device::Snapshot. Up to 256 bytes, copied by the call.
  std::string_view label = {};

  // As CopyOptions::wait_for_room.
  absl::Duration wait_for_room = absl::ZeroDuration();
};

struct PinnedOptions {
  // How long to wait for memory. Zero fails at once.
  absl::Duration wait = absl::ZeroDuration();
  // Use this device's NUMA node. The default is device 0's.
  std::optional<int> near_device = std::nullopt;
  // As AllocateOptions::label.
  std::string_view label = {};
  // As CopyOptions::wait_for_room.
  absl::Duration wait_for_room = absl::ZeroDuration();
  // As AllocateOptions::tenant, but pinned memory counts against no quota.
  std::string_view tenant = {};
};

struct ResidencyOptions {
  // How long to wait for memory that other buffers and residencies hold. Zero
  // fails at once. This does not limit the time that moving the pages takes.
  absl::Duration wait = absl::ZeroDuration();
  // Among the requests that wait, the highest priority goes first.
  int priority = 0;
};

enum class Priority : uint8_t {
  kNormal,
  // The copy runs ahead of queued normal copies, and so do the earlier copies
  // that it depends on.
  kUrgent,
};

struct CopyOptions {
  Priority priority = Priority::kNormal;
  // A copy that is unfinished at this time fails with DeadlineExceeded. If the
  // device may still be accessing the buffers, the status has
  // Reason::kStillRunning. For memory that was wrapped or pinned without an
  // owner, the reply instead waits until the device has finished.
  absl::Time deadline = absl::InfiniteFuture();
  // A stream or event that the copy must wait for. Copies of unrelated memory
  // are not delayed.
  After after = {};
  // How long the call may block when the request queue is full, before it fails
  // with Unavailable. Blocked callers are admitted in no particular order.
  absl::Duration wait_for_room = absl::ZeroDuration();
};

// Keep these structs trivially copyable, because g++ 12 miscompiles a co_await
// whose argument is an aggregate with a non-trivial member.
static_assert(std::is_trivially_copyable_v<AllocateOptions>);
static_assert(std::is_trivially_copyable_v<PinnedOptions>);
static_assert(std::is_trivially_copyable_v<ResidencyOptions>);
static_assert(std::is_trivially_copyable_v<CopyOptions>);

}  // namespace berth

#endif  // BERTH_OPTIONS_H_
