// The baseline allocators of device memory, each in its fastest setup. The
// DirectGpu must outlive them. Unimplemented means unavailable on this machine.

#ifndef BERTH_BENCH_GPU_PEER_ALLOCATORS_H_
#define BERTH_BENCH_GPU_PEER_ALLOCATORS_H_

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "bench/allocation.h"
#include "bench/gpu/gpu.h"

namespace berth::bench {

using MaybeAllocator = absl::StatusOr<std::unique_ptr<TimedAllocator>>;

// cuMemAlloc and cuMemFree.
MaybeAllocator MakePlainAllocator(const DirectGpu& gpu);

// cuMemAllocAsync, from a pool that never gives memory back.
MaybeAllocator MakeAsyncAllocator(const DirectGpu& gpu);

// RMM's pool, which starts with `initial_bytes` so that it need not grow.
MaybeAllocator MakeRmmAllocator(const DirectGpu& gpu, size_t initial_bytes);

}  // namespace berth::bench

#endif  // BERTH_BENCH_GPU_PEER_ALLOCATORS_H_
