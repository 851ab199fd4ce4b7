// Devices that have accounts and no memory.

#ifndef BERTH_WORKLOAD_MODEL_FLEET_H_
#define BERTH_WORKLOAD_MODEL_FLEET_H_

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "memory/pool.h"
#include "placement/ledger.h"
#include "placement/matcher.h"

namespace berth::workload {

// It keeps its books with the service's own pool, so it refuses just what a
// real device would, also where the free bytes lie on pages that are in use.
class ModelDevice {
 public:
  explicit ModelDevice(internal::Pool pool) : pool_(std::move(pool)) {}

  // Answers an offer. Nothing if there is no room.
  std::optional<internal::Lease> Allocate(uint64_t bytes,
                                          uint64_t booked_bytes);
  void Free(internal::Lease lease);
  // As Free, just after Allocate: there is no more room than before that.
  void Undo(internal::Lease lease) { pool_.Free(std::move(lease)); }

  internal::LoadSnapshot Measure() const;
  uint64_t capacity_bytes() const { return pool_.capacity_bytes(); }
  uint64_t room_version() const { return room_version_; }

 private:
  internal::Pool pool_;
  uint64_t arrived_bytes_ = 0;
  uint64_t room_version_ = 0;
};

// A seat for each device.
struct ModelFleet {
  std::vector<internal::DeviceTopology> topologies = {};
  std::vector<ModelDevice> devices = {};

  std::vector<uint64_t> Capacities() const;
};

// From a list as in Options::devices, where `cuda` alone stands for `cuda:0`.
// InvalidArgument for an entry without a size.
absl::StatusOr<ModelFleet> MakeModelFleet(absl::string_view devices);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_MODEL_FLEET_H_
