// Divides a model that fits on no single device.

#ifndef BERTH_CHECKPOINT_SPLIT_H_
#define BERTH_CHECKPOINT_SPLIT_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "checkpoint/load_plan.h"

namespace berth::internal {

// How many bytes of a model one device can take.
struct DeviceRoom {
  int device;
  uint64_t free_bytes;
  // What `free_bytes` would be if the device were empty.
  uint64_t total_bytes;
};

// Divides the tensors, in the natural order of their names, over as few of
// `rooms` as hold them, and fills those about equally full. A layer stays whole
// unless it is larger than any device. If the free memory is not enough, plans
// as if the devices were empty, so that the allocation can wait for memory or
// say what is lacking.
//
// Sets each tensor's `buffer`, and returns the device planned for each buffer,
// in ascending order. Returns no devices if one is enough, as placement should
// choose it.
absl::StatusOr<std::vector<int>> SplitOverDevices(
    const std::vector<DeviceRoom>& rooms, std::vector<PlannedTensor>& tensors);

}  // namespace berth::internal

#endif  // BERTH_CHECKPOINT_SPLIT_H_
