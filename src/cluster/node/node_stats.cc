#include "cluster/node/node_stats.h"

#include <utility>

#include "absl/time/clock.h"
#include "berth/when_all.h"
#include "service/access.h"

namespace berth::cluster {
namespace {

using StatsCallback = absl::AnyInvocable<void(wire::StatsReply)>;

template <typename T>
JoinedList<T> AskDevices(const Service& service,
                         Future<T> (Device::*ask)() const) {
  std::vector<Future<T>> futures(service.device_count());
  for (int i = 0; i < service.device_count(); ++i)
    futures[i] = (service.device(i).*ask)();
  return WhenAll(std::move(futures));
}

// A buffer that is freed while it is being zeroed stays allocated until that
// ends. Its client has no future to wait for, so the statistics must wait.
JoinedList<void> AwaitZeroingOfFreedBuffers(const Service& service) {
  std::vector<Future<void>> barriers;
  for (int i = 0; i < service.device_count(); ++i) {
    const internal::DeviceHandle& device =
        internal::Access::RuntimeOf(service)->device(i);
    if (device.background_zeroings != 0 && !device.health.stalled() &&
        device.pool.HasDropsUpTo(device.pool.last_drop()))
      barriers.push_back(service.device(i).Synchronize());
  }
  return WhenAll(std::move(barriers));
}

void AddLoads(const Service& service, std::vector<MemoryStats> memory,
              StatsCallback done) {
  AskDevices(service, &Device::Stats)
      .Then(
          [memory = std::move(memory), done = std::move(done)](
              absl::StatusOr<std::vector<DeviceLoad>> loads) mutable {
            if (!loads.ok()) return done({.status = loads.status()});
            done({.loads = *std::move(loads), .memory = std::move(memory)});
          },
          internal::RunDirectly);
}

void CollectStatsNow(const Service& service, StatsCallback done) {
  AskDevices(service, &Device::MemoryStats)
      .Then(
          [&service, done = std::move(done)](
              absl::StatusOr<std::vector<MemoryStats>> memory) mutable {
            if (!memory.ok()) return done({.status = memory.status()});
            AddLoads(service, *std::move(memory), std::move(done));
          },
          internal::RunDirectly);
}

}  // namespace

std::vector<DeviceLoad> ReadPlacementLoads(const Service& service) {
  std::vector<DeviceLoad> loads(service.device_count());
  for (int i = 0; i < service.device_count(); ++i) {
    internal::DeviceHandle& device =
        internal::Access::RuntimeOf(service)->device(i);
    loads[i] = device.ReadLoad().load;
    loads[i].taken_at = absl::Now();
    device.ResampleIfOld(internal::Clock::now());
  }
  return loads;
}

void CollectStats(const Service& service, StatsCallback done) {
  AwaitZeroingOfFreedBuffers(service).Then(
      [&service, done = std::move(done)](const absl::Status&) mutable {
        CollectStatsNow(service, std::move(done));
      },
      internal::RunDirectly);
}

}  // namespace berth::cluster
