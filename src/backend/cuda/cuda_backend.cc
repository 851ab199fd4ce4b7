// The cuda back end: NVIDIA GPUs through the driver API.

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "backend/backend.h"
#include "backend/cuda/context.h"
#include "backend/cuda/cuda_processor.h"
#include "backend/cuda/driver_api.h"
#include "backend/cuda/features.h"
#include "backend/cuda/self_tests.h"
#include "core/errors.h"
#include "core/status_macros.h"
#include "core/thread.h"

namespace berth::internal::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  backend::Identity identity() const override {
    return {.name = "cuda", .torch_device_type = "cuda", .rank = 100};
  }

  absl::StatusOr<std::vector<uint64_t>> Enumerate() override {
    BERTH_ASSIGN_OR_RETURN(const DriverApi api, LoadDriverApi());
    int count = 0;
    BERTH_RETURN_IF_ERROR(
        api.Check(api.cuDeviceGetCount(&count), "cuDeviceGetCount"));
    if (count == 0) return absl::NotFoundError("the CUDA driver sees no GPU");
    std::vector<uint64_t> sizes;
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      CUdevice device = 0;
      size_t bytes = 0;
      BERTH_RETURN_IF_ERROR(
          api.Check(api.cuDeviceGet(&device, ordinal), "cuDeviceGet"));
      BERTH_RETURN_IF_ERROR(
          api.Check(api.cuDeviceTotalMem(&bytes, device), "cuDeviceTotalMem"));
      sizes.push_back(bytes);
    }
    return sizes;
  }

  absl::StatusOr<std::vector<std::shared_ptr<Processor>>> Open(
      std::span<const int> ordinals, const OpenOptions& options) override {
    BERTH_ASSIGN_OR_RETURN(FeatureNames disabled, ReadDisabledFeatures());
    BERTH_ASSIGN_OR_RETURN(const DriverApi api, LoadDriverApi());
    std::vector<std::shared_ptr<const Context>> contexts;
    for (const int ordinal : ordinals) {
      auto context = Context::Retain(api, ordinal);
      BERTH_RETURN_IF_ERROR(OnGpu(ordinal, context.status()));
      contexts.push_back(*std::move(context));
    }
    const OpenRequest request{contexts, options, std::move(disabled)};
    // Each SelfTests keeps a page mapped for its GPU's peers until all GPUs are
    // open, so the driver's peer limit is hit now, not by a later allocation.
    std::deque<SelfTests> tests;
    std::vector<std::shared_ptr<Processor>> gpus;
    for (const std::shared_ptr<const Context>& context : contexts) {
      auto gpu =
          CudaProcessor::Open(context, request, tests.emplace_back(context));
      BERTH_RETURN_IF_ERROR(OnGpu(context->ordinal(), gpu.status()));
      gpus.push_back(*std::move(gpu));
    }
    return gpus;
  }

  absl::StatusOr<std::optional<int>> BoundOrdinal() override {
    BERTH_ASSIGN_OR_RETURN(const DriverApi* api, LoadOnce());
    CUcontext context = nullptr;
    BERTH_RETURN_IF_ERROR(
        api->Check(api->cuCtxGetCurrent(&context), "cuCtxGetCurrent"));
    CUdevice device = 0;
    // A destroyed context stays bound to the thread. Treat it as no context.
    if (context == nullptr || api->cuCtxGetDevice(&device) != CUDA_SUCCESS)
      return std::nullopt;
    // A CUdevice is the device's ordinal.
    return std::optional<int>(device);
  }

  absl::Status Bind(int ordinal, backend::Binding binding) override {
    BERTH_ASSIGN_OR_RETURN(const DriverApi* api, LoadOnce());
    CUdevice device = 0;
    unsigned flags = 0;
    int active = 0;
    BERTH_RETURN_IF_ERROR(
        api->Check(api->cuDeviceGet(&device, ordinal), "cuDeviceGet"));
    BERTH_RETURN_IF_ERROR(
        api->Check(api->cuDevicePrimaryCtxGetState(device, &flags, &active),
                   "cuDevicePrimaryCtxGetState"));
    CUcontext context = nullptr;
    if (active != 0 || binding == backend::Binding::kCreate) {
      // Block signals, so that the driver's new threads never handle any.
      std::optional<SignalsBlocked> blocked;
      if (active == 0) blocked.emplace();
      BERTH_RETURN_IF_ERROR(
          api->Check(api->cuDevicePrimaryCtxRetain(&context, device),
                     "cuDevicePrimaryCtxRetain"));
      // Keep one reference to the context until exit: releasing the last one
      // would destroy all that the application has created in the context.
      const std::lock_guard lock(mutex_);
      if (active == 0) retained_ordinals_.insert(ordinal);
      if (active != 0 && (binding == backend::Binding::kBorrow ||
                          !retained_ordinals_.insert(ordinal).second))
        api->cuDevicePrimaryCtxRelease(device);
    }
    return api->Check(api->cuCtxSetCurrent(context), "cuCtxSetCurrent");
  }

  void* SaveBinding() override {
    CUcontext context = nullptr;
    if (const auto api = LoadOnce(); api.ok())
      (*api)->cuCtxGetCurrent(&context);
    return context;
  }

  void RestoreBinding(void* saved) override {
    if (const auto api = LoadOnce(); api.ok())
      (*api)->cuCtxSetCurrent(static_cast<CUcontext>(saved));
  }

 private:
  // Caches the API: DeviceGuard runs in hot loops, and loading is slow.
  absl::StatusOr<const DriverApi*> LoadOnce() {
    const std::lock_guard lock(mutex_);
    if (!api_) {
      BERTH_ASSIGN_OR_RETURN(api_, LoadDriverApi());
    }
    return &*api_;
  }

  static absl::Status OnGpu(int ordinal, const absl::Status& status) {
    return Annotate(status, absl::StrCat("cuda:", ordinal));
  }

  std::mutex mutex_;
  std::optional<DriverApi> api_;
  std::set<int> retained_ordinals_;
};

}  // namespace

std::unique_ptr<Backend> MakeBackend() {
  return std::make_unique<CudaBackend>();
}

}  // namespace berth::internal::cuda
