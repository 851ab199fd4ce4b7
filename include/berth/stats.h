// What a device reports about itself.

#ifndef BERTH_STATS_H_
#define BERTH_STATS_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "berth/properties.h"

namespace berth {

// Later releases may add values, so give a switch on this enum a default.
enum class Health : uint8_t {
  kHealthy,
  // The driver reported a fatal error. Requests give DataLoss.
  kFailed,
  // The device takes no new allocations, from Service::Drain until Resume.
  kDraining,
  // The device has made no progress for Options::stall_timeout. It takes no new
  // allocations until it makes progress again.
  kStalled,
};

struct DeviceLoad {
  // Bytes that can be allocated now, cached pages included. Memory used by
  // other processes is sampled, so that part may be out of date.
  uint64_t free_bytes = 0;
  // The device's configured size, or all of its memory if none was set.
  uint64_t total_bytes = 0;
  // The number of Berth's own streams that have work in flight.
  uint32_t active_streams = 0;
  // The number of requests that the device has accepted and not yet finished.
  uint64_t queue_depth = 0;
  ComputeCapability compute_capability = {};
  // The bytes of unfinished copies.
  uint64_t bytes_in_flight = 0;
  Health health = Health::kHealthy;
  absl::Time taken_at = absl::InfinitePast();
  // The pages of kSpillable buffers that are on the device, and that no
  // Residency or launch keeps there. These are not part of `free_bytes`.
  uint64_t spillable_bytes = 0;
  // The pages of kSpillable buffers whose bytes are only in host memory or in a
  // checkpoint's file. Discarded pages do not count.
  uint64_t spilled_bytes = 0;
  // The launches from Device::Submit that have not finished. Their stream
  // counts as one of `active_streams`.
  uint32_t launches = 0;
};

// A device's load, with the reason for its health.
struct DeviceState {
  DeviceLoad load = {};
  // OK if the device is healthy, and otherwise the error that allocations get.
  absl::Status cause = {};
  // The device has failed for good: only a new process can use it again.
  bool restart_needed = false;
};

// A statistic that can rise and fall, such as the bytes in use.
struct Gauge {
  uint64_t current = 0;
  uint64_t peak = 0;
  // `accumulated` is the sum of all increases, and `freed` of all decreases.
  uint64_t accumulated = 0;
  uint64_t freed = 0;
};

// Statistics of one device's kSpillable buffers. The totals are since the
// service started, and are never reset.
struct SpillStats {
  // As in DeviceLoad.
  uint64_t spillable_bytes = 0;
  uint64_t spilled_bytes = 0;
  // The host memory that counts against Options::max_spilled_bytes. Pages that
  // have come back keep their host copy while there is room for it.
  uint64_t host_bytes = 0;
  // How many moves took pages off the device and brought pages back, and the
  // bytes that those moves copied. A move is a run of up to 32 MiB of pages.
  uint64_t moves_out = 0;
  uint64_t moves_in = 0;
  uint64_t copied_out_bytes = 0;
  uint64_t copied_in_bytes = 0;
  // How many times a request waited for moves or for room, and for how long in
  // all. A large copy can wait several times.
  uint64_t waits = 0;
  uint64_t wait_nanoseconds = 0;
};

// Statistics of one device's heap, or of the pinned pool.
struct MemoryStats {
  // The bytes of live buffers, at their requested sizes.
  Gauge requested_bytes = {};
  // The bytes of live buffers, after the allocator's rounding. Spilled pages do
  // not count.
  Gauge allocated_bytes = {};
  // Memory taken from the driver: live buffers and the cache.
  Gauge reserved_bytes = {};
  Gauge buffers = {};
  // The cap on `reserved_bytes`.
  uint64_t capacity_bytes = 0;
  // How many times this pool had no room for a request.
  uint64_t refusals = 0;
  // The bytes that live Reservation handles have set aside.
  uint64_t booked_bytes = 0;
  // How many pages, slabs and plain allocations make up `reserved_bytes`.
  Gauge segments = {};
  // The largest buffer that cached memory could serve without a driver call.
  uint64_t largest_free_range_bytes = 0;
  // As DeviceLoad::free_bytes.
  uint64_t free_bytes = 0;
  SpillStats spill = {};
};

// Returns every statistic by name. Those that PyTorch's
// torch.accelerator.memory_stats() also reports use PyTorch's names, such as
// "allocated_bytes.all.peak".
std::map<std::string, uint64_t> Flatten(const MemoryStats& stats);

// A buffer or reservation that has not yet been freed.
struct LiveBuffer {
  // Null for a reservation.
  const void* data = nullptr;
  // The requested size, and the size after the allocator's rounding.
  uint64_t bytes = 0;
  uint64_t allocated_bytes = 0;
  // From the options that the buffer was allocated with.
  std::string label = {};
  std::string tenant = {};
  // The buffer's handles are all gone, and only unfinished copies hold it.
  bool dropped = false;
  // The buffer's part of the DeviceLoad fields of the same names.
  uint64_t spillable_bytes = 0;
  uint64_t spilled_bytes = 0;
};

}  // namespace berth

#endif  // BERTH_STATS_H_
