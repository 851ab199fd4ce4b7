#include "workload/replay.h"

#include <cstddef>
#include <future>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/clock.h"
#include "core/status_macros.h"
#include "workload/replay_client.h"

namespace berth::workload {
namespace {

absl::StatusOr<std::vector<DeviceReport>> ReadDevices(const Service& service) {
  std::vector<DeviceReport> reports;
  for (int i = 0; i < service.device_count(); ++i) {
    const Device device = service.device(i);
    BERTH_ASSIGN_OR_RETURN(const MemoryStats memory,
                           device.MemoryStats().Get());
    reports.push_back({device.properties(), memory});
  }
  return reports;
}

absl::StatusOr<std::vector<uint64_t>> ReadCapacities(const Service& service) {
  BERTH_ASSIGN_OR_RETURN(const auto devices, ReadDevices(service));
  std::vector<uint64_t> capacities;
  capacities.reserve(devices.size());
  for (const DeviceReport& device : devices) {
    capacities.push_back(device.memory.capacity_bytes);
  }
  return capacities;
}

// A client for each verifier, each on a thread of its own.
absl::StatusOr<Verification> RunClients(ReplayRun& run,
                                        std::vector<Verifier> verifiers) {
  // These wait for their threads when they are destroyed.
  std::vector<std::future<absl::StatusOr<Verification>>> clients;
  try {
    for (Verifier& verifier : verifiers) {
      clients.push_back(std::async(std::launch::async, RunClient, std::ref(run),
                                   clients.size(), std::move(verifier)));
    }
  } catch (const std::system_error& error) {
    run.stopped = true;
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot start a client's thread: ", error.what()));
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

absl::StatusOr<ReplayReport> Replay(const Service& service, const Trace& trace,
                                    const ReplayOptions& options) {
  BERTH_CHECK(options.speed || options.wait <= absl::ZeroDuration());
  std::vector<Verifier> verifiers;
  while (verifiers.size() < options.clients) {
    BERTH_ASSIGN_OR_RETURN(Verifier verifier,
                           Verifier::Create(service, options.payload_bytes));
    verifiers.push_back(std::move(verifier));
  }
  BERTH_ASSIGN_OR_RETURN(std::vector<uint64_t> capacities,
                         ReadCapacities(service));

  ReplayRun run{service, trace, options, Tally(trace, std::move(capacities))};
  BERTH_ASSIGN_OR_RETURN(const Verification verification,
                         RunClients(run, std::move(verifiers)));
  const absl::Duration elapsed =
      absl::FromChrono(internal::Clock::now() - run.start);
  BERTH_ASSIGN_OR_RETURN(std::vector<DeviceReport> devices,
                         ReadDevices(service));
  return ReplayReport{std::move(run.tally).Finish(),
                      verification,
                      PercentilesOf(std::move(run.latencies)),
                      run.most_lag,
                      elapsed,
                      std::move(devices)};
}

}  // namespace berth::workload
