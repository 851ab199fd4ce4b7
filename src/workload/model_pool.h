#ifndef BERTH_WORKLOAD_MODEL_POOL_H_
#define BERTH_WORKLOAD_MODEL_POOL_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "memory/pool.h"

namespace berth::workload {

inline constexpr uint64_t kGpuGranule = uint64_t{2} << 20;

// A Pool whose addresses have no memory behind them, so it can be of any size.
// `granule` is the unit of mapping, as in MemorySource::granule.
absl::StatusOr<internal::Pool> CreateModelPool(uint64_t capacity,
                                               uint64_t granule = kGpuGranule);

// Allocates as a device actor would, but maps any pages on the calling thread.
// Nullopt if there is no room.
std::optional<internal::Lease> AllocateNow(internal::Pool& pool,
                                           uint64_t bytes);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_MODEL_POOL_H_
