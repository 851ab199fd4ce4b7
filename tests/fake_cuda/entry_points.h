// The exports that cuda.h does not declare, and the list of all calls.

#ifndef BERTH_TESTS_FAKE_CUDA_ENTRY_POINTS_H_
#define BERTH_TESTS_FAKE_CUDA_ENTRY_POINTS_H_

#include <cuda.h>

#include <cstddef>
#include <string_view>

// The fake exports the older ABI under each name, which cuda.h's macros hide.
#undef cuEventElapsedTime
#undef cuGetProcAddress
#undef cuMemcpyBatchAsync

extern "C" {

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end);

CUresult cuGetProcAddress(const char* symbol, void** fn, int version,
                          cuuint64_t flags);

// A toolkit declares only one of these two.
CUresult cuMemcpyBatchAsync(CUdeviceptr* dsts, CUdeviceptr* srcs, size_t* sizes,
                            size_t count, CUmemcpyAttributes* attrs,
                            size_t* idxs, size_t num, size_t* fail,
                            CUstream stream);
CUresult cuMemcpyBatchAsync_v2(CUdeviceptr* dsts, CUdeviceptr* srcs,
                               size_t* sizes, size_t count,
                               CUmemcpyAttributes* attrs, size_t* idxs,
                               size_t num, CUstream stream);

}  // extern "C"

namespace fake_cuda::internal {

bool IsImplemented(std::string_view base_name);

}  // namespace fake_cuda::internal

#endif  // BERTH_TESTS_FAKE_CUDA_ENTRY_POINTS_H_
