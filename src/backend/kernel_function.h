// Macros for code that compiles both for the host and as part of a kernel.

#ifndef BERTH_BACKEND_KERNEL_FUNCTION_H_
#define BERTH_BACKEND_KERNEL_FUNCTION_H_

#ifdef __CUDACC__
#define BERTH_KERNEL_FUNCTION __device__ __forceinline__
#define BERTH_UNROLL _Pragma("unroll")
#else
#define BERTH_KERNEL_FUNCTION inline
#define BERTH_UNROLL
#endif

#endif  // BERTH_BACKEND_KERNEL_FUNCTION_H_
