#ifndef BERTH_WORKLOAD_REPLAY_CLIENT_H_
#define BERTH_WORKLOAD_REPLAY_CLIENT_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "core/clock.h"
#include "workload/outcome_counter.h"
#include "workload/replay.h"
#include "workload/traces/trace.h"
#include "workload/verifier.h"

namespace berth::workload {

// What the clients of one replay share.
struct ReplayRun {
  const Trace& trace;
  const ReplayOptions& options;
  // The number of devices when the replay started.
  const size_t devices;
  OutcomeCounter counter;
  const internal::Instant start = internal::Clock::now();
  // Set when a client has failed, so that the rest give up.
  std::atomic<bool> stopped = false;

  // Guards `counter`, the members below, and calls of `options.on_progress`.
  std::mutex mutex = {};
  uint64_t events_done = 0;
  std::vector<Nanos> latencies = {};
  Nanos most_lag = {};
};

// Replays the requests of client number `client`, on the calling thread.
template <typename Fleet>
absl::StatusOr<Verification> RunClient(const Fleet& fleet, ReplayRun& run,
                                       size_t client, Verifier<Fleet> verifier);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_REPLAY_CLIENT_H_
