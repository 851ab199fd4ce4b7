#ifndef BERTH_TESTS_SIMULATION_SCENE_H_
#define BERTH_TESTS_SIMULATION_SCENE_H_

#include <cstdint>

#include "berth/options.h"
#include "simulation/buffer_set.h"
#include "simulation/byte_model.h"
#include "simulation/machine.h"
#include "simulation/reply_checker.h"
#include "simulation/room_model.h"
#include "simulation/world.h"

namespace berth::simulation {

// The tenant that has a quota, of one device's size.
inline constexpr char kTenant[] = "capped";
inline constexpr char kTenantWithoutQuota[] = "uncapped";

// All that one seed has around the service.
struct Scene {
  explicit Scene(World& its_world) : world(its_world) {}

  // A size for a buffer. A few of them fill a device.
  uint64_t DrawSize() const {
    const uint64_t most = machine.layout().device_bytes / 4;
    return world.OneIn(3) ? 1 + world.Below(most) : world.Skewed(most);
  }
  // A time to wait: about as long as a copy, or as a stall.
  Duration DrawPatience() const {
    return world.OneIn(2) ? world.UpTo(2ms) : world.UpTo(300ms);
  }
  int DrawDevice() const { return world.Below(machine.devices()); }

  World& world;
  Machine machine{world};
  Options options;
  // The calls of `options.on_pressure`.
  int presses = 0;
  ReplyChecker replies{machine, options};
  ByteModel bytes{world};
  RoomModel room{machine};
  BufferSet buffers{machine, bytes, room};
};

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_SCENE_H_
