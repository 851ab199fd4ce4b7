#include "backend/cuda/context.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "core/status_macros.h"
#include "core/thread.h"

namespace berth::internal::cuda {
namespace {

// The context that Berth itself has made current on this thread, if any.
thread_local CUcontext scope_context = nullptr;

}  // namespace

absl::StatusOr<std::shared_ptr<const Context>> Context::Retain(
    const DriverApi& api, int ordinal) {
  CUdevice device = 0;
  BERTH_RETURN_IF_ERROR(
      api.Check(api.cuDeviceGet(&device, ordinal), "cuDeviceGet"));
  CUcontext handle = nullptr;
  // Block signals, so that the threads the driver starts here never handle any.
  const SignalsBlocked blocked;
  BERTH_RETURN_IF_ERROR(api.Check(api.cuDevicePrimaryCtxRetain(&handle, device),
                                  "cuDevicePrimaryCtxRetain"));
  return std::make_shared<const Context>(api, ordinal, device, handle);
}

int Context::Attribute(CUdevice_attribute attribute, int fallback) const {
  int value = 0;
  return api_.cuDeviceGetAttribute(&value, attribute, device_) == CUDA_SUCCESS
             ? value
             : fallback;
}

absl::StatusOr<CUstream> Context::CreateStream(bool high_priority) const {
  const ContextScope scope(*this);
  int least = 0;
  int greatest = 0;
  if (high_priority) {
    BERTH_RETURN_IF_ERROR(
        api_.Check(api_.cuCtxGetStreamPriorityRange(&least, &greatest),
                   "cuCtxGetStreamPriorityRange"));
  }
  CUstream stream = nullptr;
  BERTH_RETURN_IF_ERROR(
      api_.Check(api_.cuStreamCreateWithPriority(
                     &stream, CU_STREAM_NON_BLOCKING, greatest),
                 "cuStreamCreateWithPriority"));
  return stream;
}

absl::StatusOr<CUevent> Context::CreateEvent(bool timing) const {
  const unsigned flags = timing ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING;
  CUevent event = nullptr;
  BERTH_RETURN_IF_ERROR(
      api_.Check(api_.cuEventCreate(&event, flags), "cuEventCreate"));
  return event;
}

absl::StatusOr<CUfunction> Context::LoadKernel(const void* image,
                                               const char* name) const {
  const ContextScope scope(*this);
  CUmodule module = nullptr;
  BERTH_RETURN_IF_ERROR(
      api_.Check(api_.cuModuleLoadData(&module, image), "cuModuleLoadData"));
  CUfunction function = nullptr;
  BERTH_RETURN_IF_ERROR(
      api_.Check(api_.cuModuleGetFunction(&function, module, name),
                 "cuModuleGetFunction"));
  return function;
}

absl::Status Context::CheckOwns(CUstream stream) const {
  const ContextScope scope(*this);
  CUcontext owner = nullptr;
  BERTH_RETURN_IF_ERROR(
      api_.Check(api_.cuStreamGetCtx(stream, &owner), "cuStreamGetCtx"));
  if (owner == handle_) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the stream is not of GPU %d's primary context", ordinal_));
}

void Context::BindThisThread() const {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (api_.cuCtxSetCurrent(handle_) == CUDA_SUCCESS &&
      api_.cuThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS) {
    scope_context = handle_;
  }
}

ContextScope::ContextScope(const DriverApi& api, CUcontext context)
    : api_(api), outer_(std::exchange(scope_context, context)) {
  if (outer_ == context) return;
  pushed_ = api_.cuCtxPushCurrent(context) == CUDA_SUCCESS;
  // If the push failed, set the context, or calls would go to another GPU.
  if (CUcontext current = nullptr;
      !pushed_ && api_.cuCtxGetCurrent(&current) == CUDA_SUCCESS &&
      api_.cuCtxSetCurrent(context) == CUDA_SUCCESS) {
    replaced_ = current;
  }
  exchanged_ = outer_ == nullptr &&
               api_.cuThreadExchangeStreamCaptureMode(&mode_) == CUDA_SUCCESS;
}

ContextScope::~ContextScope() {
  scope_context = outer_;
  if (exchanged_) api_.cuThreadExchangeStreamCaptureMode(&mode_);
  if (replaced_) api_.cuCtxSetCurrent(*replaced_);
  // Enclosing scopes assume `outer_` is current, so set it if the pop fails.
  if (CUcontext popped = nullptr;
      pushed_ && api_.cuCtxPopCurrent(&popped) != CUDA_SUCCESS &&
      outer_ != nullptr) {
    api_.cuCtxSetCurrent(outer_);
  }
}

}  // namespace berth::internal::cuda
