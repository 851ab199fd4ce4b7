#ifndef BERTH_TESTS_SIMULATION_AUDIT_H_
#define BERTH_TESTS_SIMULATION_AUDIT_H_

#include <memory>
#include <span>

#include "actors/device_handle.h"
#include "berth/service.h"
#include "simulation/run_context.h"

namespace berth::simulation {

// Fails the run unless all device memory is free. The service must be running
// and idle, with no buffers and no failures being injected.
void AuditIdleService(RunContext& context, const Service& service);
// Fails the run unless every device's counters are zero. Call it after the
// service has stopped and its buffers are dropped.
void AuditDevices(
    RunContext& context,
    std::span<const std::shared_ptr<internal::DeviceHandle>> devices);

// Makes an allocation of random size wait, and checks how much later requests
// may take meanwhile and how often `on_pressure` is called. Call it after
// AuditIdleService.
void AuditWaiting(RunContext& context, const Service& service);

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_AUDIT_H_
