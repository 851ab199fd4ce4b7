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

// A request that has found no room. It is good for the call that is given it.
struct Pressure {
  uint64_t bytes = 0;
  // Where freeing memory could help it.
  DeviceSet devices = {};
  std::string tenant = {};
  // Why each device cannot take it, as a refusal would say.
  std::string cause = {};
};

struct Options {
  // `auto`, or a comma-separated list of BACKEND[:INDEX][=[COUNTx]SIZE], such
  // as `cuda`, `cuda:0,cuda:2`, `cuda:0=4x8GiB` or `cpu=4x2GiB`.
  std::string devices = "cuda";

  // How a device is chosen: `least-loaded`, `round-robin`, `random`,
  // `two-choices`, `best-fit`, `least-fragmentation` or `affinity`.
  std::string policy = "least-loaded";

  // The cap on the pinned pool. Pinned pages cannot be swapped out, so 0 means
  // a quarter of what the host, or the process's cgroup, allows.
  uint64_t max_pinned_bytes = 0;

  // Unanswered requests past which more are refused. Each device counts its own
  // copies; allocations and queries are counted apart from them.
  size_t max_queued_requests = 65536;

  // The same, for allocations that may wait for memory.
  size_t max_waiting_requests = 65536;

  // Whether many small copies may be merged into a kernel launch. It is many
  // times faster than DMA for those, but borrows up to 16 multiprocessors.
  bool copy_kernel = true;

  // Threads that move pageable memory through pinned chunks. 0 means three
  // quarters of the usable cores, from 2 to 12.
  int staging_threads = 0;

  // Memory to map on each device, and to pin, before Start returns, so that the
  // first requests are as fast as the rest.
  uint64_t prefill_device_bytes = 0;
  uint64_t prefill_pinned_bytes = 0;

  // If set, it is used instead of `policy`. See <berth/policy.h>. It must not
  // be shared with another running service.
  std::shared_ptr<Policy> custom_policy = nullptr;

  // For the built-in policies that draw random numbers.
  uint64_t policy_seed = 1;

  // The most device memory that each named tenant may have, over all devices,
  // padding and reservations included. Other tenants have no limit. The empty
  // name stands for the requests that name none.
  std::map<std::string, uint64_t> tenant_quotas = {};

  // Memory to leave to other processes. It comes off each device's size, and
  // Berth never takes the driver's last this many bytes.
  uint64_t headroom_bytes = 0;

  // Called when a request finds no room on any device, so that the application
  // can drop buffers that it only caches. The request is tried again
  // afterwards. While it waits, the call is repeated, at most every 100 ms. A
  // request that is over its quota causes none. Calls come one at a time, on a
  // thread of their own, and may use the service.
  std::function<void(const Pressure&)> on_pressure = nullptr;

  // The bytes of one device's unanswered copies past which more are refused. A
  // larger copy is taken when there is no other. Small copies, of up to 64 KiB
  // with the default limits, count only toward `max_queued_requests`.
  uint64_t max_queued_bytes = uint64_t{256} << 30;

  // How long a device's work may stand still before it counts as stalled. Make
  // it longer than the application's longest kernel, which a copy may wait for.
  absl::Duration stall_timeout = absl::Seconds(5);
};

enum class AllocationKind : uint8_t {
  // Carved from the device's heap.
  kPooled,
  // On pages of its own, which <berth/sharing.h> can export.
  kShareable,
  // A plain driver allocation, for RDMA and storage libraries. CUDA frees one
  // only after every running kernel, and holds up all copies until then.
  kDedicated,
};

// Where a buffer is. It does not keep the buffer alive.
class Near {
 public:
  constexpr Near() = default;
  template <typename T>
  Near(const DeviceRef<T>& buffer)  // NOLINT(google-explicit-constructor)
      : device_(buffer.device()) {}

  // -1 for nowhere.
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

  // The placement hints. These three rule devices out.
  DeviceSet devices = {};
  ComputeCapability min_compute_capability = {};
  // What must still be free on the device afterwards.
  uint64_t min_free_bytes = 0;
  // Prefer that buffer's device, and then those that are linked to it.
  Near near = {};
  // The `affinity` policy sends requests with one key to one device.
  std::optional<uint64_t> affinity_key = std::nullopt;
  // Among requests that wait, the highest goes first.
  int priority = 0;
  // Whose quota it counts against. Read during the call. Memory is zeroed when
  // it changes tenant, and the requests that name none count as one tenant.
  std::string_view tenant = {};

  // What Device::Snapshot calls it: up to 256 bytes, read during the call.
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

enum class Priority : uint8_t {
  kNormal,
  // Passes queued copies, and takes along those that it must follow.
  kUrgent,
};

struct CopyOptions {
  Priority priority = Priority::kNormal;
  // A copy that is unfinished by then fails with DeadlineExceeded. If the
  // device has not let go of it, the status has Reason::kStillRunning. On
  // memory that was wrapped or pinned with no owner, the reply waits for the
  // device instead.
  absl::Time deadline = absl::InfiniteFuture();
  // The copy starts after this. Copies of other bytes do not wait for it.
  After after = {};
  // How long the call itself may block for a place in a full queue, before it
  // is refused. Callers that wait are not served in order.
  absl::Duration wait_for_room = absl::ZeroDuration();
};

// g++ 12 miscompiles a co_await whose argument is an aggregate with a
// non-trivial member.
static_assert(std::is_trivially_copyable_v<AllocateOptions>);
static_assert(std::is_trivially_copyable_v<PinnedOptions>);
static_assert(std::is_trivially_copyable_v<CopyOptions>);

}  // namespace berth

#endif  // BERTH_OPTIONS_H_
