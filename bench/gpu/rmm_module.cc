// Written for RMM 26.10.

#include "bench/gpu/rmm_module.h"

#include <cstdio>
#include <exception>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

namespace berth::bench {
namespace {

using RmmPool = rmm::mr::pool_memory_resource;

void* Complain(const std::exception& error) {
  std::fprintf(stderr, "RMM: %s\n", error.what());
  return nullptr;
}

cuda::stream_ref StreamOf(void* stream) {
  return static_cast<cudaStream_t>(stream);
}

void* Create(size_t initial_bytes) try {
  return new RmmPool(rmm::mr::cuda_memory_resource(), initial_bytes);
} catch (const std::exception& error) {
  return Complain(error);
}

void Destroy(void* pool) { delete static_cast<RmmPool*>(pool); }

void* Allocate(void* pool, void* stream, size_t bytes) try {
  return static_cast<RmmPool*>(pool)->allocate(StreamOf(stream), bytes,
                                               rmm::CUDA_ALLOCATION_ALIGNMENT);
} catch (const std::exception& error) {
  return Complain(error);
}

void Free(void* pool, void* stream, void* pointer, size_t bytes) {
  static_cast<RmmPool*>(pool)->deallocate(StreamOf(stream), pointer, bytes,
                                          rmm::CUDA_ALLOCATION_ALIGNMENT);
}

}  // namespace

extern "C" const RmmModule kBerthBenchRmm = {Create, Destroy, Allocate, Free};

}  // namespace berth::bench
