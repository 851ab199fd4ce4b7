#ifndef BERTH_BACKEND_CUDA_HOST_FUNCTION_H_
#define BERTH_BACKEND_CUDA_HOST_FUNCTION_H_

#include <cstdint>

#include "core/worker_pool.h"

namespace berth::internal::cuda {

// A host function that a graph may call any number of times. After a GPU fault
// there is no way to tell when the last call has ended, so destruction is safe
// at any time: a running call keeps the function alive, and later calls do
// nothing.
class HostFunction {
 public:
  explicit HostFunction(Task function);
  HostFunction(const HostFunction&) = delete;
  HostFunction& operator=(const HostFunction&) = delete;
  ~HostFunction();

  // The function and the user data to pass to cuLaunchHostFunc.
  static void Call(void* key);
  void* key() const { return reinterpret_cast<void*>(key_); }

 private:
  uintptr_t key_;
};

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_HOST_FUNCTION_H_
