#ifndef BERTH_BACKEND_CUDA_CONTEXT_H_
#define BERTH_BACKEND_CUDA_CONTEXT_H_

#include <cstddef>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/cuda/driver_api.h"

namespace berth::internal::cuda {

inline CUdeviceptr DeviceAddress(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}
inline std::byte* Pointer(CUdeviceptr address) {
  return reinterpret_cast<std::byte*>(address);
}

// A reference to a GPU's primary context, which the application shares. Every
// object created in the context holds a shared_ptr to this Context.
class Context {
 public:
  static absl::StatusOr<std::shared_ptr<const Context>> Retain(
      const DriverApi& api, int ordinal);

  Context(const DriverApi& api, int ordinal, CUdevice device, CUcontext handle)
      : api_(api), ordinal_(ordinal), device_(device), handle_(handle) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { api_.cuDevicePrimaryCtxRelease(device_); }

  const DriverApi& api() const { return api_; }
  int ordinal() const { return ordinal_; }
  CUdevice device() const { return device_; }
  CUcontext handle() const { return handle_; }

  // Returns `fallback` if the driver is too old to know the attribute.
  int Attribute(CUdevice_attribute attribute, int fallback = 0) const;

  // Creates a CU_STREAM_NON_BLOCKING stream, which the caller destroys.
  absl::StatusOr<CUstream> CreateStream(bool high_priority) const;
  // Creates an event, which the caller destroys. Needs a ContextScope.
  absl::StatusOr<CUevent> CreateEvent(bool timing = false) const;
  // Loads a kernel as a module of its own. Loading waits for all running
  // kernels, and unloading may too, so the module is never unloaded.
  absl::StatusOr<CUfunction> LoadKernel(const void* image,
                                        const char* name) const;
  // Checks that `stream` belongs to this context. Default streams always do.
  absl::Status CheckOwns(CUstream stream) const;

  // Makes this context current permanently, so ContextScope skips the driver.
  void BindThisThread() const;

 private:
  const DriverApi api_;
  const int ordinal_;
  const CUdevice device_;
  CUctx_st* const handle_;
};

// Makes a context current and sets relaxed capture mode, so that Berth's driver
// calls cannot invalidate an application's graph capture. Restores both on
// destruction. If the context is lost, the calls in the scope report that.
class ContextScope {
 public:
  explicit ContextScope(const Context& context)
      : ContextScope(context.api(), context.handle()) {}
  ContextScope(const DriverApi& api, CUcontext context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  const DriverApi& api_;
  // The context that Berth had already made current on this thread, or null.
  CUctx_st* const outer_;
  bool pushed_ = false;
  // The context to restore, if cuCtxSetCurrent stood in for a failed push.
  std::optional<CUcontext> replaced_;
  bool exchanged_ = false;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_CONTEXT_H_
