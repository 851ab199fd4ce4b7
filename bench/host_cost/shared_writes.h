#ifndef BERTH_BENCH_HOST_COST_SHARED_WRITES_H_
#define BERTH_BENCH_HOST_COST_SHARED_WRITES_H_

#include "absl/status/status.h"
#include "bench/host_cost/null_gpu.h"

namespace berth::bench {

// Reports, for each small copy, the caller's atomic writes to cache lines that
// other callers write too. Those limit how the rate scales with callers,
// however few cores this machine has to show it. x86-64 only.
absl::Status CountSharedWrites(const NullGpu& gpu);

}  // namespace berth::bench

#endif  // BERTH_BENCH_HOST_COST_SHARED_WRITES_H_
