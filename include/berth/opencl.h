// The OpenCL objects behind a device of the opencl back end, for running the
// application's own kernels on Berth's buffers. Needs the OpenCL headers, and a
// Berth that was built with them. See docs/opencl.md.
//
// A function that takes a Device or a Stream gives InvalidArgument if that
// belongs to another back end. No function adds a reference to an object.

#ifndef BERTH_OPENCL_H_
#define BERTH_OPENCL_H_

#include <CL/cl.h>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/device.h"
#include "berth/stream.h"
#include "berth/stream_view.h"

namespace berth::opencl {

// The context that holds the device's buffers. It is the same for every service
// and lasts until the process ends. It may include other devices.
absl::StatusOr<cl_context> ContextOf(const Device& device);
absl::StatusOr<cl_device_id> DeviceIdOf(const Device& device);

// The stream's in-order queue, which lasts as long as the stream. Unlike
// Stream::handle(), it is not null for a default stream.
absl::StatusOr<cl_command_queue> QueueOf(const Stream& stream);

// The application's own queue, for `after`, RecordUse and Stream::Wrap.
constexpr StreamView ViewOf(cl_command_queue queue) {
  return {queue, "opencl"};
}
// The application's own event, for `after` and Stream::Wait.
constexpr After AfterEvent(cl_event event) {
  return After::Event(event, "opencl");
}

// Passes an address in one of the device's buffers as a kernel's argument, with
// clSetKernelArgMemPointerINTEL or clSetKernelArgSVMPointer, as its memory
// requires.
absl::Status SetKernelArg(const Device& device, cl_kernel kernel, cl_uint index,
                          const void* pointer);

}  // namespace berth::opencl

#endif  // BERTH_OPENCL_H_
