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
#include "workload/traces/trace.h"
#include "workload/verifier.h"

namespace berth::workload {

// The most client threads in a replay. Each needs its own pinned memory.
inline constexpr uint64_t kMaxClients = 64;

struct ReplayOptions {
  // How many bytes of each buffer to write and check. See PayloadRanges.
  uint64_t payload_bytes = uint64_t{64} << 10;
  // Reports how many of the `total` allocations and frees are done. Calls come
  // one at a time, on the clients' threads.
  std::function<void(uint64_t done, uint64_t total)> on_progress = nullptr;
  // Trace seconds for each real second; above 0. Unset: as fast as possible.
  std::optional<double> speed = std::nullopt;
  // Client threads, from 1 to kMaxClients. Requests go to them round-robin.
  uint64_t clients = 1;
  // How long a request may wait for memory, in trace time. Requires `speed`.
  absl::Duration wait = absl::ZeroDuration();
};

struct ReplayReport : PlacementOutcome {
  // A mismatch's id is an index into Trace::requests.
  Verification verification = {};
  // The real time from the Allocate call to its reply, for placed requests.
  Percentiles latency = {};
  // The furthest that a client fell behind the trace's schedule, in real time.
  Nanos most_lag = {};
  absl::Duration elapsed = absl::ZeroDuration();
  std::vector<DeviceReport> devices = {};
};

// Each client allocates and frees its requests in the order of Schedule(). A
// buffer is written when allocated, and checked before it is freed. Rejections
// and mismatches are counted; any other failure ends the replay. `Fleet` is
// Service or Cluster.
template <typename Fleet>
absl::StatusOr<ReplayReport> Replay(const Fleet& fleet, const Trace& trace,
                                    const ReplayOptions& options = {});

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_REPLAY_H_
