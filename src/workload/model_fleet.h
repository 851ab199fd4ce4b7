// Simulated devices, which track allocations but have no memory.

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

// A simulated device. It uses the service's own Pool, so it refuses exactly
// what a real device would, including refusals caused by fragmentation.
class ModelDevice {
 public:
  explicit ModelDevice(internal::Pool pool) : pool_(std::move(pool)) {}

  // Nullopt if there is no room. `booked_bytes`, from Placer::Offer, is what
  // the placer deducted from its free-memory estimate for this request.
  std::optional<internal::Lease> Allocate(uint64_t bytes,
                                          uint64_t booked_bytes);
  void Free(internal::Lease lease);
  // Reverts the last Allocate. Unlike Free, it does not advance room_version().
  void Undo(internal::Lease lease) { pool_.Free(std::move(lease)); }

  internal::LoadSnapshot Measure() const;
  uint64_t capacity_bytes() const { return pool_.capacity_bytes(); }
  uint64_t room_version() const { return room_version_; }

 private:
  internal::Pool pool_;
  uint64_t arrived_bytes_ = 0;
  uint64_t room_version_ = 0;
};

// The devices of a simulation. Both vectors are indexed by device.
struct ModelFleet {
  std::vector<internal::DeviceTopology> topologies = {};
  std::vector<ModelDevice> devices = {};

  std::vector<uint64_t> Capacities() const;
};

// Parses `devices` as Options::devices, except that `cuda` alone is `cuda:0`.
// InvalidArgument for an entry without a size.
absl::StatusOr<ModelFleet> MakeModelFleet(absl::string_view devices);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_MODEL_FLEET_H_
