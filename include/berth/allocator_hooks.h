// The entry points of libberth_allocator.so, for PyTorch's
// CUDAPluggableAllocator and CuPy's CFunctionAllocator. This header is C.
//
// `gpu` is the driver's ordinal. The first allocation on a GPU starts a
// berth::Service and a berth::Arena (a stream-ordered allocator) for that GPU,
// which last as long as the process. The environment variable
// BERTH_ALLOCATOR_LIMIT, as in `20GiB`, caps the memory used on each GPU. Any
// thread may call these functions. Allocating zero bytes returns null, and
// freeing null does nothing. Passing a pointer that is not a live allocation is
// reported on standard error. Kernels on GPUs that have peer access to `gpu`
// can use the memory.
//
// Neither PyTorch nor CuPy checks for null, so an allocation that fails throws
// std::bad_alloc. Do not allocate from C code, which cannot catch that.
// Allocating on a stream that is capturing a graph fails.

#ifndef BERTH_ALLOCATOR_HOOKS_H_
#define BERTH_ALLOCATOR_HOOKS_H_

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

struct CUstream_st;  // NOLINT(readability-identifier-naming)

// The default hooks, which are safe whichever streams use the memory. Memory is
// not reused until all the work that is queued at its free has finished, on its
// GPU and on that GPU's peers. Like cudaFree, a free makes a graph capture on
// those GPUs fail. With a driver from before CUDA 12.5, a free waits for that
// work.
void* berth_torch_alloc(size_t bytes, int gpu, struct CUstream_st* stream);
void berth_torch_free(void* pointer, size_t bytes, int gpu,
                      struct CUstream_st* stream);
// `stream` is CFunctionAllocator's `param`, and may be null.
void* berth_cupy_alloc(void* stream, size_t bytes, int gpu);
void berth_cupy_free(void* stream, void* pointer, int gpu);

// Cheaper hooks for a caller that reports its streams: all work on the memory
// must be on `stream`, or on a stream passed to berth_torch_record_stream.
// Freed memory is then reused on `stream` at once, with no event. `stream` must
// last as long as the process. Memory that is freed while one of its streams is
// capturing a graph stays allocated, because the graph's replays may use it.
void* berth_torch_alloc_ordered(size_t bytes, int gpu,
                                struct CUstream_st* stream);
void berth_torch_free_ordered(void* pointer, size_t bytes, int gpu,
                              struct CUstream_st* stream);
void* berth_cupy_alloc_ordered(void* stream, size_t bytes, int gpu);
void berth_cupy_free_ordered(void* stream, void* pointer, int gpu);

// For Tensor.record_stream: the memory is not reused until the work that is on
// `stream` at the time of the free has finished.
void berth_torch_record_stream(void* pointer, struct CUstream_st* stream);

// Returns each GPU's cached, unused memory to the driver, and blocks until that
// is done.
void berth_empty_cache(void);  // NOLINT(modernize-redundant-void-arg)

// The bytes in live allocations on a GPU; 0 if these hooks have never allocated
// on that GPU.
size_t berth_allocated_bytes(int gpu);

#ifdef __cplusplus
}  // extern "C"
#endif

#endif  // BERTH_ALLOCATOR_HOOKS_H_
