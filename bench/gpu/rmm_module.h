// RMM's pool, in a library of its own that is loaded if it is there.

#ifndef BERTH_BENCH_GPU_RMM_MODULE_H_
#define BERTH_BENCH_GPU_RMM_MODULE_H_

#include <cstddef>

namespace berth::bench {

// A stream is a CUstream, whose context must be current.
struct RmmModule {
  // Null, after a line on standard error, if RMM cannot start.
  void* (*create)(size_t initial_bytes);
  void (*destroy)(void* pool);
  // Null if it fails.
  void* (*allocate)(void* pool, void* stream, size_t bytes);
  void (*free)(void* pool, void* stream, void* pointer, size_t bytes);
};

inline constexpr char kRmmLibrary[] = "libberth_bench_rmm.so";
inline constexpr char kRmmSymbol[] = "kBerthBenchRmm";

}  // namespace berth::bench

#endif  // BERTH_BENCH_GPU_RMM_MODULE_H_
