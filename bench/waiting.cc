#include "bench/waiting.h"

#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "bench/berth_copies.h"
#include "bench/measure.h"
#include "berth/service.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::bench {

absl::StatusOr<double> IdlePercent(const Settings& settings,
                                   const std::string& devices,
                                   const DeviceAccess& access) {
  BERTH_ASSIGN_OR_RETURN(const Service service,
                         Service::Start({.devices = devices}));
  // These spread over the devices, and start the threads that start late.
  std::vector<BerthCopies> held;
  for (int i = 0; i < service.device_count(); ++i) {
    BERTH_ASSIGN_OR_RETURN(
        BerthCopies copies,
        BerthCopies::Create(
            service, {.block_bytes = internal::kMiB, .pageable = i % 2 == 0},
            access));
    BERTH_RETURN_IF_ERROR(copies.Copy(0).Get());
    BERTH_RETURN_IF_ERROR(copies.Check());
    held.push_back(std::move(copies));
  }
  return CpuPercent(settings, [](absl::Duration period) {
    absl::SleepFor(period);
    return absl::OkStatus();
  });
}

absl::StatusOr<double> StalledPercent(const Settings& settings,
                                      const Future<void>& copy) {
  return CpuPercent(settings, [&](absl::Duration period) {
    return copy.WaitFor(period) ? absl::InternalError("the copy did not stall")
                                : absl::OkStatus();
  });
}

}  // namespace berth::bench
