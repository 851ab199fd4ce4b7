#include "backend/cuda/driver_api.h"

#include <dlfcn.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/status_macros.h"
#include "core/thread.h"

namespace berth::internal::cuda {
namespace {

constexpr char kLibrary[] = "libcuda.so.1";
// CUDA 11.4, which added the newest entry point that Berth requires.
constexpr int kOldestDriver = 11040;

// Whether the error is sticky, so that the context is unusable.
bool IsFatal(CUresult result) {
  switch (static_cast<int>(result)) {
    case 226:  // CUDA_ERROR_CONTAINED, which older toolkits do not name.
    case 721:  // CUDA_ERROR_TENSOR_MEMORY_LEAK, likewise.
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE:
      return true;
    default:
      return false;
  }
}

absl::StatusCode CodeOf(CUresult result) {
  if (IsFatal(result)) return absl::StatusCode::kDataLoss;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    return absl::StatusCode::kResourceExhausted;
  }
  if (result == CUDA_ERROR_NOT_SUPPORTED) {
    return absl::StatusCode::kUnimplemented;
  }
  return absl::StatusCode::kInternal;
}

// Finds driver entry points by name and ABI version.
class SymbolLoader {
 public:
  explicit SymbolLoader(void* library)
      : library_(library),
        find_12000_(
            Exported<PFN_cuGetProcAddress_v12000>("cuGetProcAddress_v2")),
        find_11030_(Exported<PFN_cuGetProcAddress_v11030>("cuGetProcAddress")) {
  }

  template <typename Function>
  Function Exported(const char* name) const {
    return reinterpret_cast<Function>(dlsym(library_, name));
  }

  // Leaves `function` null if the driver lacks it.
  template <typename Function>
  bool Find(const char* name, int version, Function& function) const {
    void* address = nullptr;
    CUresult result = CUDA_ERROR_NOT_FOUND;
    if (find_12000_ != nullptr) {
      result = find_12000_(name, &address, version,
                           CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
    } else if (find_11030_ != nullptr) {
      result = find_11030_(name, &address, version,
                           CU_GET_PROC_ADDRESS_LEGACY_STREAM);
    }
    function =
        result == CUDA_SUCCESS ? reinterpret_cast<Function>(address) : nullptr;
    return function != nullptr;
  }

 private:
  void* const library_;
  const PFN_cuGetProcAddress_v12000 find_12000_;
  const PFN_cuGetProcAddress_v11030 find_11030_;
};

absl::Status Initialise(const SymbolLoader& symbols, DriverApi& api) {
  const auto init = symbols.Exported<PFN_cuInit_v2000>("cuInit");
  const auto get_version =
      symbols.Exported<PFN_cuDriverGetVersion_v2020>("cuDriverGetVersion");
  if (init == nullptr || get_version == nullptr) {
    return absl::InternalError(
        absl::StrCat(kLibrary, " is not a CUDA driver: it has no cuInit"));
  }
  api.cuGetErrorName =
      symbols.Exported<PFN_cuGetErrorName_v6000>("cuGetErrorName");
  // Block signals, so that the thread that cuInit starts never handles any.
  const SignalsBlocked blocked;
  const CUresult result = init(0);
  if (result == CUDA_ERROR_STUB_LIBRARY) {
    return absl::NotFoundError(
        absl::StrCat(kLibrary, " is the toolkit's stub, not a driver"));
  }
  if (result == CUDA_ERROR_NO_DEVICE) {
    return absl::NotFoundError("the CUDA driver sees no GPU");
  }
  BERTH_RETURN_IF_ERROR(api.Check(result, "cuInit"));
  return api.Check(get_version(&api.version), "cuDriverGetVersion");
}

}  // namespace

absl::Status DriverApi::Error(CUresult result, absl::string_view call) const {
  const char* name = nullptr;
  if (cuGetErrorName != nullptr) cuGetErrorName(result, &name);
  return {CodeOf(result),
          absl::StrFormat("%s failed with %s (%d)", call,
                          name == nullptr ? "an unknown error" : name, result)};
}

absl::StatusOr<DriverApi> LoadDriverApi() {
  // Never dlclose the library: the driver's own threads keep running its code.
  void* library = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return absl::NotFoundError(absl::StrCat("no CUDA driver: ", dlerror()));
  }
  const SymbolLoader symbols(library);
  DriverApi api;
  BERTH_RETURN_IF_ERROR(Initialise(symbols, api));
  if (api.version < kOldestDriver) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the driver is for CUDA %d.%d; Berth needs 11.4 or later",
        api.version / 1000, api.version % 1000 / 10));
  }

#define BERTH_FIND_CALL(name, version)                          \
  if (!symbols.Find(#name, version, api.name)) {                \
    return absl::InternalError("the CUDA driver lacks " #name); \
  }
  BERTH_CUDA_REQUIRED_CALLS(BERTH_FIND_CALL)
#undef BERTH_FIND_CALL

  if (api.version >= 12050) {
    symbols.Find("cuCtxRecordEvent", 12050, api.cuCtxRecordEvent);
  }
  if (api.version >= 13000) {
    symbols.Find("cuMemcpyBatchAsync", 13000, api.batch_13000);
  } else if (api.version >= 12080) {
    symbols.Find("cuMemcpyBatchAsync", 12080, api.batch_12080);
  }
  return api;
}

}  // namespace berth::internal::cuda
