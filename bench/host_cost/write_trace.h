// Records the memory that a thread writes, by single-stepping it. x86-64 only.

#ifndef BERTH_BENCH_HOST_COST_WRITE_TRACE_H_
#define BERTH_BENCH_HOST_COST_WRITE_TRACE_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/statusor.h"

namespace berth::bench {

struct MemoryWrite {
  uintptr_t instruction = 0;
  // The address written, divided by the size of a cache line.
  uintptr_t cache_line = 0;
  // A locked read-modify-write, which includes a sequentially consistent store.
  bool atomic = false;
};

// Runs `work` on the calling thread, about a thousand times slower than usual,
// and returns its writes in order. It takes over SIGTRAP.
absl::StatusOr<std::vector<MemoryWrite>> TraceWrites(
    const std::function<void()>& work);

}  // namespace berth::bench

#endif  // BERTH_BENCH_HOST_COST_WRITE_TRACE_H_
