// Runs a trace against a live service or cluster.

#ifndef BERTH_WORKLOAD_REPLAY_H_
#define BERTH_WORKLOAD_REPLAY_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "workload/fleet.h"
#include "workload/outcome_counter.h"
#include "workload/percentiles.h"
#include "workload/traces/trace.h"
#include "workload/verifier.h"

namespace berth::workload {

// Each has a thread and pinned memory of its own.
inline constexpr uint64_t kMaxClients = 64;

struct ReplayOptions {
  // What to write and check of each buffer. See PayloadExtents.
  uint64_t payload_bytes = uint64_t{64} << 10;
  // Called as arrivals and departures, of which there are `total`, are done.
  // Calls come one at a time, on the clients' threads.
  std::function<void(uint64_t done, uint64_t total)> on_progress = nullptr;
  // Seconds of the trace for each real second; above 0. Unset: no pauses.
  std::optional<double> speed = std::nullopt;
  // From 1 to kMaxClients. Requests are dealt out to them in turn.
  uint64_t clients = 1;
  // How long a request may wait for memory, in trace time. It needs a `speed`.
  absl::Duration wait = absl::ZeroDuration();
};

struct ReplayReport : Outcome {
  // A mismatch's id is an index into Trace::requests.
  Verification verification = {};
  // In real time, from the call to the reply, of the placed requests.
  Percentiles latency = {};
  // In real time, the most by which a client was late for an event.
  Nanos most_lag = {};
  absl::Duration elapsed = absl::ZeroDuration();
  std::vector<DeviceReport> devices = {};
};

// Each client allocates and frees its share in the order of Schedule(). Each
// buffer gets its payload on arrival, and is checked on departure. Rejections
// and mismatches are counted; any other failure ends the replay.
// `Fleet` is Service or Cluster.
template <typename Fleet>
absl::StatusOr<ReplayReport> Replay(const Fleet& fleet, const Trace& trace,
                                    const ReplayOptions& options = {});

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_REPLAY_H_
