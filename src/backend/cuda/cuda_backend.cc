// The cuda back end: NVIDIA GPUs through the driver API.

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "backend/backend.h"
#include "backend/cuda/context.h"
#include "backend/cuda/cuda_processor.h"
#include "backend/cuda/driver_api.h"
#include "core/errors.h"
#include "core/status_macros.h"

namespace berth::internal::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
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
    BERTH_ASSIGN_OR_RETURN(const DriverApi api, LoadDriverApi());
    std::vector<std::shared_ptr<const Context>> contexts;
    for (const int ordinal : ordinals) {
      auto context = Context::Retain(api, ordinal);
      BERTH_RETURN_IF_ERROR(OnGpu(ordinal, context.status()));
      contexts.push_back(*std::move(context));
    }
    std::vector<std::shared_ptr<Processor>> gpus;
    for (const std::shared_ptr<const Context>& context : contexts) {
      auto gpu = CudaProcessor::Open(context, contexts, options);
      BERTH_RETURN_IF_ERROR(OnGpu(context->ordinal(), gpu.status()));
      gpus.push_back(*std::move(gpu));
    }
    return gpus;
  }

 private:
  static absl::Status OnGpu(int ordinal, const absl::Status& status) {
    return Annotate(status, absl::StrCat("cuda:", ordinal));
  }
};

}  // namespace

std::unique_ptr<Backend> MakeBackend() {
  return std::make_unique<CudaBackend>();
}

}  // namespace berth::internal::cuda
