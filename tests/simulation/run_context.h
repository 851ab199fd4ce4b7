#ifndef BERTH_TESTS_SIMULATION_RUN_CONTEXT_H_
#define BERTH_TESTS_SIMULATION_RUN_CONTEXT_H_

#include <cstdint>

#include "berth/options.h"
#include "simulation/buffer_set.h"
#include "simulation/byte_model.h"
#include "simulation/free_memory_model.h"
#include "simulation/machine.h"
#include "simulation/reply_checker.h"
#include "simulation/world.h"

namespace berth::simulation {

// The tenant that has a quota, of one device's size.
inline constexpr char kTenant[] = "capped";
inline constexpr char kTenantWithoutQuota[] = "uncapped";

// The machine, options, models and checkers of one seed's run.
struct RunContext {
  explicit RunContext(World& its_world) : world(its_world) {}

  // Draws a buffer size, up to a quarter of a device.
  uint64_t DrawSize() const {
    const uint64_t most = machine.layout().device_bytes / 4;
    return world.OneIn(3) ? 1 + world.Below(most) : world.Skewed(most);
  }
  // Draws a timeout: about as long as a copy, or as a stall.
  Duration DrawTimeout() const {
    return world.OneIn(2) ? world.UpTo(2ms) : world.UpTo(300ms);
  }
  int DrawDevice() const { return world.Below(machine.devices()); }

  World& world;
  Machine machine{world};
  // Whether the clients use spillable buffers.
  const bool spills = machine.layout().virtual_memory && world.OneIn(2);
  Options options;
  // How often `options.on_pressure` has been called.
  int pressure_calls = 0;
  ReplyChecker replies{machine, options, spills};
  ByteModel bytes{world};
  FreeMemoryModel room{machine};
  BufferSet buffers{machine, bytes, room};
};

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_RUN_CONTEXT_H_
