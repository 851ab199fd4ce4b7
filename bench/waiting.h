// What a service costs while it has nothing to do but wait.

#ifndef BERTH_BENCH_WAITING_H_
#define BERTH_BENCH_WAITING_H_

#include <string>

#include "absl/status/statusor.h"
#include "bench/device_access.h"
#include "bench/settings.h"
#include "berth/future.h"

namespace berth::bench {

// Per cent of a core, for a service on `devices` that has done some work.
absl::StatusOr<double> IdlePercent(const Settings& settings,
                                   const std::string& devices,
                                   const DeviceAccess& access);

// Per cent of a core, while this thread waits for a copy that cannot finish.
absl::StatusOr<double> StalledPercent(const Settings& settings,
                                      const Future<void>& copy);

}  // namespace berth::bench

#endif  // BERTH_BENCH_WAITING_H_
