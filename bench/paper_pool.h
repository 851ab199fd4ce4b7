#ifndef BERTH_BENCH_PAPER_POOL_H_
#define BERTH_BENCH_PAPER_POOL_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "memory/pool.h"

namespace berth::bench {

// A device's pool over addresses with no memory behind them, so that it can be
// of any size. They have a GPU's granule.
absl::StatusOr<internal::Pool> CreatePaperPool(uint64_t capacity);

// What a device's actor does for a request, with the job run in place. Nothing
// if the request is refused.
std::optional<internal::Lease> AllocateNow(internal::Pool& pool,
                                           uint64_t bytes);

}  // namespace berth::bench

#endif  // BERTH_BENCH_PAPER_POOL_H_
