#ifndef BERTH_ACTORS_DEVICE_TELEMETRY_H_
#define BERTH_ACTORS_DEVICE_TELEMETRY_H_

#include <atomic>
#include <cstdint>

#include "core/clock.h"
#include "core/counters.h"
#include "transfer/engine_counters.h"
#include "transfer/peer_waits.h"

namespace berth::internal {

// Statistics and timestamps that a device's actor writes. Any thread may read
// them without a message or a lock.
struct DeviceTelemetry {
  // Copy counts and allocation latencies, which are exported as metrics.
  alignas(64) EngineCounters traffic;
  Latencies allocations;

  // The timestamps that the supervisor reads to detect a stalled device.
  struct alignas(64) Heartbeat {
    // When the actor began its current round of work, or kNever between rounds.
    std::atomic<Instant> busy_since = kNever;
    // When the oldest unfinished copy batch or memory mapping began, or kNever.
    std::atomic<Instant> waiting_since = kNever;
    PeerWaits peer_waits;
  } heartbeat;

  // Whether the oldest queued allocation is waiting for buffers that have no
  // handles left, but that unfinished requests still use.
  std::atomic<bool> waits_for_frees = false;
  // Whether this device waits for one of the application's streams, to start a
  // copy or to release pinned memory or another device's memory.
  std::atomic<bool> waits_for_application = false;

  // The current values of the DeviceLoad fields of the same names, except that
  // `active_streams` leaves out the launches' stream.
  alignas(64) std::atomic<uint64_t> bytes_in_flight = 0;
  std::atomic<uint32_t> active_streams = 0;
  std::atomic<uint32_t> launches = 0;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_DEVICE_TELEMETRY_H_
