#ifndef BERTH_WORKLOAD_MODEL_POOL_H_
#define BERTH_WORKLOAD_MODEL_POOL_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "memory/pool.h"

namespace berth::workload {

inline constexpr uint64_t kGpuGranule = uint64_t{2} << 20;

// A device's pool over addresses with no memory behind them, so that it can be
// of any size. `granule` is as for a MemorySource.
absl::StatusOr<internal::Pool> CreateModelPool(uint64_t capacity,
                                               uint64_t granule = kGpuGranule);

// What a device's actor does for a request, with the job run in place. Nothing
// if the request is refused.
std::optional<internal::Lease> AllocateNow(internal::Pool& pool,
                                           uint64_t bytes);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_MODEL_POOL_H_
