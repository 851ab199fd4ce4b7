#ifndef BERTH_BENCH_INSTRUCTION_COUNT_H_
#define BERTH_BENCH_INSTRUCTION_COUNT_H_

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"

namespace berth::bench {

// The instructions that `work` runs, counted by stepping a forked copy of this
// process through it. That is exact, and needs no hardware counter, which
// virtual machines seldom have. Unavailable where tracing is not allowed. The
// calling thread stays on one core afterwards.
absl::StatusOr<uint64_t> CountInstructions(const std::function<void()>& work);

}  // namespace berth::bench

#endif  // BERTH_BENCH_INSTRUCTION_COUNT_H_
