#include "workload/replay.h"

#include <cstddef>
#include <future>
#include <system_error>
#include <utility>

#include "core/clock.h"
#include "core/errors.h"
#include "core/status_macros.h"
#include "workload/replay_client.h"

namespace berth::workload {
namespace {

template <typename Fleet>
absl::StatusOr<std::vector<uint64_t>> ReadCapacities(const Fleet& fleet) {
  BERTH_ASSIGN_OR_RETURN(const auto devices, ReadDevices(fleet));
  std::vector<uint64_t> capacities;
  capacities.reserve(devices.size());
  for (const DeviceReport& device : devices) {
    capacities.push_back(device.memory.capacity_bytes);
  }
  return capacities;
}

// Runs a client thread for each verifier, and sums their results.
template <typename Fleet>
absl::StatusOr<Verification> RunClients(
    const Fleet& fleet, ReplayRun& run,
    std::vector<Verifier<Fleet>> verifiers) {
  // A std::async future joins its thread when it is destroyed.
  std::vector<std::future<absl::StatusOr<Verification>>> clients;
  try {
    for (Verifier<Fleet>& verifier : verifiers) {
      clients.push_back(std::async(std::launch::async, RunClient<Fleet>,
                                   std::cref(fleet), std::ref(run),
                                   clients.size(), std::move(verifier)));
    }
  } catch (const std::system_error&) {
    run.stopped = true;
    return internal::NoThread("a client");
  }
  Verification all;
  for (auto& client : clients) {
    BERTH_ASSIGN_OR_RETURN(const Verification one, client.get());
    all.bytes += one.bytes;
    all.mismatches += one.mismatches;
    if (!all.first_mismatch) all.first_mismatch = one.first_mismatch;
  }
  return all;
}

}  // namespace

template <typename Fleet>
absl::StatusOr<ReplayReport> Replay(const Fleet& fleet, const Trace& trace,
                                    const ReplayOptions& options) {
  BERTH_CHECK(options.speed || options.wait <= absl::ZeroDuration());
  std::vector<Verifier<Fleet>> verifiers;
  while (verifiers.size() < options.clients) {
    BERTH_ASSIGN_OR_RETURN(
        auto verifier, Verifier<Fleet>::Create(fleet, options.payload_bytes));
    verifiers.push_back(std::move(verifier));
  }
  BERTH_ASSIGN_OR_RETURN(std::vector<uint64_t> capacities,
                         ReadCapacities(fleet));

  ReplayRun run{trace, options, capacities.size(),
                OutcomeCounter(trace, std::move(capacities))};
  BERTH_ASSIGN_OR_RETURN(const Verification verification,
                         RunClients(fleet, run, std::move(verifiers)));
  const absl::Duration elapsed =
      absl::FromChrono(internal::Clock::now() - run.start);
  BERTH_ASSIGN_OR_RETURN(std::vector<DeviceReport> devices, ReadDevices(fleet));
  if (devices.size() != run.devices) return FleetChangedError();
  return ReplayReport{std::move(run.counter).Finish(),
                      verification,
                      PercentilesOf(std::move(run.latencies)),
                      run.most_lag,
                      elapsed,
                      std::move(devices)};
}

template absl::StatusOr<ReplayReport> Replay(const Service&, const Trace&,
                                             const ReplayOptions&);
template absl::StatusOr<ReplayReport> Replay(const Cluster&, const Trace&,
                                             const ReplayOptions&);

}  // namespace berth::workload
