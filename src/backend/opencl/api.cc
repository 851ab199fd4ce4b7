#include "backend/opencl/api.h"

#include <dlfcn.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace berth::internal::opencl {
namespace {

constinit Api loaded_api;

// Names the errors that Berth's calls can return.
const char* ErrorName(cl_int result) {
#define BERTH_NAME(error) \
  case error:             \
    return #error
  switch (result) {
    BERTH_NAME(CL_BUILD_PROGRAM_FAILURE);
    BERTH_NAME(CL_COMPILER_NOT_AVAILABLE);
    BERTH_NAME(CL_DEVICE_NOT_AVAILABLE);
    BERTH_NAME(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
    BERTH_NAME(CL_INVALID_ARG_INDEX);
    BERTH_NAME(CL_INVALID_ARG_VALUE);
    BERTH_NAME(CL_INVALID_BUFFER_SIZE);
    BERTH_NAME(CL_INVALID_COMMAND_QUEUE);
    BERTH_NAME(CL_INVALID_CONTEXT);
    BERTH_NAME(CL_INVALID_EVENT);
    BERTH_NAME(CL_INVALID_KERNEL);
    BERTH_NAME(CL_INVALID_OPERATION);
    BERTH_NAME(CL_INVALID_VALUE);
    BERTH_NAME(CL_MAP_FAILURE);
    BERTH_NAME(CL_MEM_COPY_OVERLAP);
    BERTH_NAME(CL_MEM_OBJECT_ALLOCATION_FAILURE);
    BERTH_NAME(CL_OUT_OF_HOST_MEMORY);
    BERTH_NAME(CL_OUT_OF_RESOURCES);
    default:
      return "an OpenCL error";
  }
#undef BERTH_NAME
}

// CL_OUT_OF_RESOURCES is Internal, because drivers return it both when memory
// is short and when the device is lost.
absl::StatusCode CodeOf(cl_int result) {
  switch (result) {
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_OUT_OF_HOST_MEMORY:
      return absl::StatusCode::kResourceExhausted;
    case CL_DEVICE_NOT_AVAILABLE:
      return absl::StatusCode::kDataLoss;
    default:
      return absl::StatusCode::kInternal;
  }
}

}  // namespace

absl::Status LoadApi() {
  // Never dlclose the library: the drivers' own threads keep running.
  void* const library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    return absl::NotFoundError(absl::StrCat("no OpenCL loader: ", dlerror()));
#define BERTH_FIND_CALL(name)                                     \
  loaded_api.name =                                               \
      reinterpret_cast<decltype(&::name)>(dlsym(library, #name)); \
  if (loaded_api.name == nullptr)                                 \
    return absl::NotFoundError(                                   \
        "the OpenCL loader is older than OpenCL 2.0: it lacks " #name);
  BERTH_OPENCL_CALLS(BERTH_FIND_CALL)
#undef BERTH_FIND_CALL
  return absl::OkStatus();
}

const Api& Cl() { return loaded_api; }

absl::Status Check(cl_int result, absl::string_view call) {
  if (result == CL_SUCCESS) return absl::OkStatus();
  return {CodeOf(result), absl::StrFormat("%s failed with %s (%d)", call,
                                          ErrorName(result), result)};
}

}  // namespace berth::internal::opencl
