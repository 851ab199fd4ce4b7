// Other allocators of device memory, each in its best form. The GPU must
// outlive them. Unimplemented means that one is not to be had here.

#ifndef BERTH_BENCH_GPU_PEER_ALLOCATORS_H_
#define BERTH_BENCH_GPU_PEER_ALLOCATORS_H_

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "bench/allocation.h"
#include "bench/gpu/gpu.h"

namespace berth::bench {

using MaybeAllocator = absl::StatusOr<std::unique_ptr<Allocator>>;

// cuMemAlloc and cuMemFree.
MaybeAllocator MakePlainAllocator(const Gpu& gpu);

// cuMemAllocAsync, from a pool that never gives memory back.
MaybeAllocator MakeAsyncAllocator(const Gpu& gpu);

// RMM's pool, which starts with `initial_bytes` so that it need not grow.
MaybeAllocator MakeRmmAllocator(const Gpu& gpu, size_t initial_bytes);

}  // namespace berth::bench

#endif  // BERTH_BENCH_GPU_PEER_ALLOCATORS_H_
