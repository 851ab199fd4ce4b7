// The OpenCL entry points, loaded at run time so that Berth runs without them.

#ifndef BERTH_BACKEND_OPENCL_API_H_
#define BERTH_BACKEND_OPENCL_API_H_

#include <CL/cl.h>
#include <CL/cl_ext.h>

#include <memory>
#include <string>
#include <type_traits>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace berth::internal::opencl {

// All are in OpenCL 2.0, and every ICD loader since then exports them.
#define BERTH_OPENCL_CALLS(X)                 \
  X(clBuildProgram)                           \
  X(clCreateBuffer)                           \
  X(clCreateCommandQueueWithProperties)       \
  X(clCreateContext)                          \
  X(clCreateKernel)                           \
  X(clCreateProgramWithSource)                \
  X(clCreateUserEvent)                        \
  X(clEnqueueBarrierWithWaitList)             \
  X(clEnqueueMapBuffer)                       \
  X(clEnqueueMarkerWithWaitList)              \
  X(clEnqueueNDRangeKernel)                   \
  X(clEnqueueSVMMemFill)                      \
  X(clEnqueueSVMMemcpy)                       \
  X(clEnqueueUnmapMemObject)                  \
  X(clFinish)                                 \
  X(clFlush)                                  \
  X(clGetCommandQueueInfo)                    \
  X(clGetDeviceIDs)                           \
  X(clGetDeviceInfo)                          \
  X(clGetEventInfo)                           \
  X(clGetEventProfilingInfo)                  \
  X(clGetExtensionFunctionAddressForPlatform) \
  X(clGetKernelWorkGroupInfo)                 \
  X(clGetPlatformIDs)                         \
  X(clGetPlatformInfo)                        \
  X(clGetProgramBuildInfo)                    \
  X(clReleaseCommandQueue)                    \
  X(clReleaseEvent)                           \
  X(clReleaseKernel)                          \
  X(clReleaseMemObject)                       \
  X(clReleaseProgram)                         \
  X(clRetainCommandQueue)                     \
  X(clRetainEvent)                            \
  X(clSVMAlloc)                               \
  X(clSVMFree)                                \
  X(clSetEventCallback)                       \
  X(clSetKernelArg)                           \
  X(clSetKernelArgSVMPointer)                 \
  X(clSetKernelExecInfo)                      \
  X(clSetUserEventStatus)                     \
  X(clWaitForEvents)

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is also a declarator.
#define BERTH_DECLARE_CALL(name) decltype(&::name) name = nullptr;
  BERTH_OPENCL_CALLS(BERTH_DECLARE_CALL)
#undef BERTH_DECLARE_CALL
};

// Loads the ICD loader. NotFound if there is none. Not thread-safe.
absl::Status LoadApi();
// The entry points, once LoadApi has succeeded.
const Api& Cl();

// The status for what `call` returned.
absl::Status Check(cl_int result, absl::string_view call);

// Owners of one reference to an OpenCL object.
template <auto Release>
struct Releaser {
  template <typename Handle>
  void operator()(Handle handle) const {
    (Cl().*Release)(handle);
  }
};
template <typename Handle, auto Release>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<Release>>;
using OwnedBuffer = Owned<cl_mem, &Api::clReleaseMemObject>;
using OwnedEvent = Owned<cl_event, &Api::clReleaseEvent>;
using OwnedKernel = Owned<cl_kernel, &Api::clReleaseKernel>;
using OwnedProgram = Owned<cl_program, &Api::clReleaseProgram>;
using OwnedQueue = Owned<cl_command_queue, &Api::clReleaseCommandQueue>;

// Reads a value of fixed size with a clGet*Info function. `arguments` are those
// before the size. On failure `value` is unchanged.
template <typename Value, typename GetInfo, typename... Arguments>
cl_int ReadInfo(Value& value, GetInfo get_info, Arguments... arguments) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a handle is a pointer.
  return get_info(arguments..., sizeof(Value), &value, nullptr);
}

// Like ReadInfo, for text. Empty on failure.
template <typename GetInfo, typename... Arguments>
std::string ReadText(GetInfo get_info, Arguments... arguments) {
  size_t bytes = 0;
  if (get_info(arguments..., 0, nullptr, &bytes) != CL_SUCCESS) return "";
  std::string text(bytes, '\0');
  get_info(arguments..., bytes, text.data(), nullptr);
  return text.substr(0, text.find('\0'));
}

}  // namespace berth::internal::opencl

#endif  // BERTH_BACKEND_OPENCL_API_H_
