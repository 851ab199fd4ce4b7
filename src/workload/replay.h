// Runs a trace against a live service.

#ifndef BERTH_WORKLOAD_REPLAY_H_
#define BERTH_WORKLOAD_REPLAY_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "berth/berth.h"
#include "workload/trace.h"
#include "workload/verifier.h"

namespace berth::workload {

struct ReplayOptions {
  // What to write and check of each buffer. See PayloadExtents.
  uint64_t payload_bytes = uint64_t{64} << 10;
  // Called after each arrival and departure, of which there are `total`.
  std::function<void(uint64_t done, uint64_t total)> on_progress = nullptr;
};

struct DeviceReport {
  DeviceProperties properties = {};
  uint64_t placed = 0;
  // Its peaks are over the life of the service.
  MemoryStats memory = {};
};

struct ReplayReport {
  uint64_t placed = 0;
  // Requests that no device had room for.
  uint64_t rejected = 0;
  // Of the placed requests, as asked for.
  uint64_t peak_live_bytes = 0;
  // A mismatch's id is an index into Trace::requests.
  Verification verification = {};
  absl::Duration elapsed = absl::ZeroDuration();
  std::vector<DeviceReport> devices = {};
};

// Allocates and frees in the order of Schedule(), as fast as the service goes.
// Each buffer gets its payload on arrival, and is checked on departure.
// Rejections and mismatches are counted; any other failure ends the replay.
absl::StatusOr<ReplayReport> Replay(const Service& service, const Trace& trace,
                                    const ReplayOptions& options = {});

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_REPLAY_H_
