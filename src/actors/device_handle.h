#ifndef BERTH_ACTORS_DEVICE_HANDLE_H_
#define BERTH_ACTORS_DEVICE_HANDLE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "actors/device_health.h"
#include "actors/device_inbox.h"
#include "actors/device_info.h"
#include "actors/device_telemetry.h"
#include "actors/placement_handle.h"
#include "actors/reclaimable.h"
#include "actors/spill/spill_handle.h"
#include "actors/supervisor_handle.h"
#include "berth/random.h"
#include "core/access_count.h"
#include "memory/synchronized_pool.h"
#include "placement/ledger.h"

namespace berth::internal {

// The state of a device that its actor shares with other threads. The pinned
// pool has a DeviceHandle too. Buffers and streams hold references to the
// handle, so the handle can outlive the service. Thread-safe.
class DeviceHandle {
 public:
  DeviceHandle(DeviceInfo device_info, Pool memory, const Options& options,
               std::shared_ptr<PlacementHandle> placement_handle,
               std::shared_ptr<SupervisorHandle> supervisor_handle,
               std::shared_ptr<SpillHandle> spill_handle, Instant now);

  // Runs `call`, a driver call for the application that returns a status. Turns
  // exceptions into a status, and reports fatal errors.
  template <typename Call>
  auto CallDriver(Call call) const -> decltype(call()) {
    if (info.forked()) return ForkedError();
    auto result = CallBackend(std::move(call));
    if constexpr (std::is_same_v<decltype(result), absl::Status>) {
      ReportIfFatal(result);
    } else {
      ReportIfFatal(result.status());
    }
    return result;
  }
  // If `status` is fatal, has every device probed to find which have failed.
  void ReportIfFatal(const absl::Status& status) const {
    if (absl::IsDataLoss(status)) supervisor->RequestProbe();
  }
  // If `status` is fatal, blocks until `stream_functions` have returned.
  void AwaitStreamFunctionsAfter(const absl::Status& status) const;

  // Charges the request's tenant, and sends the request to this pool's actor.
  // `booked_bytes` is what placement deducted from its estimate of free memory.
  void Offer(RefPtr<AllocateRequest> request, uint64_t booked_bytes,
             const BackfillCounters& counters = {});
  // Keeps `buffers` in use until the work now on `stream` has finished, and
  // prolongs `hold` or else the residencies of those buffers.
  absl::Status RecordUse(StreamView stream, std::span<const View> buffers,
                         std::shared_ptr<PageHold> hold = nullptr);
  // Keeps `transfer`'s buffers on this device alive until the stream work in
  // CopyOptions::after ends. For a transfer that fails because that work's
  // fence cannot be queried. Call on the device's actor, before its ops end.
  void KeepUntilAfter(Transfer& transfer);

  // Neither ReadLoad nor State waits for the pool's lock or the actor. By
  // default only ReadLoad counts a buffer with no handles left as free memory.
  LoadSnapshot ReadLoad(bool count_dropped_as_free = true) const;
  DeviceState State() const;
  MemoryStats ReadMemoryStats() const;
  // Has a worker read the driver's free memory, if the last reading is old.
  void ResampleIfOld(Instant now);
  // Wakes the device's actor and placement, so that both reread the health.
  void NoteHealthChanged();

  // Every request reads these members, so they have their own cache lines.
  alignas(64) const DeviceInfo info;
  const std::shared_ptr<PlacementHandle> placement;
  const std::shared_ptr<SupervisorHandle> supervisor;
  // Null for the pinned pool.
  const std::shared_ptr<SpillHandle> spill;
  DeviceHealth health;
  // The buffers that have been granted, and are still being zeroed.
  std::atomic<int> background_zeroings = 0;
  // Counts the running Stream::Call host functions. A device fault does not
  // stop them, so after a fault Berth refuses new ones and waits for these. A
  // separate shared_ptr, so that a driver's thread never destroys this handle.
  const std::shared_ptr<AccessCount> stream_functions =
      std::make_shared<AccessCount>();

  SynchronizedPool pool;
  DeviceInbox inbox;
  DeviceTelemetry telemetry;
  ReclaimableList reclaimables;

  std::mutex random_mutex;
  RandomState random;

 private:
  std::atomic<Instant> sampled_at_;
};

using DeviceHandles = std::span<const std::shared_ptr<DeviceHandle>>;

std::vector<DeviceState> StatesOf(DeviceHandles devices);

}  // namespace berth::internal

#endif  // BERTH_ACTORS_DEVICE_HANDLE_H_
