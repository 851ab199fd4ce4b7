#ifndef BERTH_TESTS_SIMULATION_AUDIT_H_
#define BERTH_TESTS_SIMULATION_AUDIT_H_

#include <memory>
#include <span>

#include "actors/device_handle.h"
#include "berth/service.h"
#include "simulation/scene.h"

namespace berth::simulation {

// These two fail the run unless every counter is back at zero.

// For a running service that is idle, has no buffers and meets no trouble.
void AuditIdleService(Scene& scene, const Service& service);
// For the pools of one that has stopped, once its buffers are dropped.
void AuditDevices(
    Scene& scene,
    std::span<const std::shared_ptr<internal::DeviceHandle>> devices);

// For a service that has passed AuditIdleService. Has a request of a random
// size wait, and checks what passes it and what the application hears.
void AuditWaiting(Scene& scene, const Service& service);

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_AUDIT_H_
