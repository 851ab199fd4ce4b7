// Device memory shared between processes. These calls are thread-safe, and make
// their driver calls on the calling thread. Berth does not order one process's
// requests with another's.

#ifndef BERTH_SHARING_H_
#define BERTH_SHARING_H_

#include <cstddef>
#include <utility>

#include "absl/status/statusor.h"
#include "berth/device.h"
#include "berth/device_ref.h"
#include "berth/file_descriptor.h"

namespace berth {

namespace internal {

absl::StatusOr<FileDescriptor> ExportBytes(const View& buffer);
absl::StatusOr<View> ImportBytes(const Device& device, int descriptor,
                                 Elements elements);

}  // namespace internal

// Returns a new close-on-exec descriptor, to send to another process along with
// the buffer's size. The descriptor gives read and write access to that buffer
// alone, and keeps the memory alive even if this process exits. InvalidArgument
// unless the handle covers the whole of a non-empty kShareable buffer. Blocks
// until earlier requests on the buffer finish, so the importer sees their
// writes.
template <typename T>
absl::StatusOr<FileDescriptor> ExportBuffer(const DeviceRef<T>& buffer) {
  return internal::ExportBytes(ViewOf(buffer));
}

// Maps an exported buffer of `count` elements. `device` must be on the GPU that
// has the memory, or have peer access to that GPU. The caller still owns the
// descriptor, and may close it at once. As with Device::Wrap, the memory does
// not count toward the device's capacity or statistics. Fails if the descriptor
// is not from ExportBuffer, or the size is wrong by a page or more.
// Unimplemented without Capabilities::shareable_memory.
template <typename T>
absl::StatusOr<DeviceRef<T>> ImportBuffer(const Device& device, int descriptor,
                                          size_t count) {
  absl::StatusOr<internal::View> view = internal::ImportBytes(
      device, descriptor, internal::Elements::Of<T>(count));
  if (!view.ok()) return std::move(view).status();
  return DeviceRef<T>(*std::move(view));
}

}  // namespace berth

#endif  // BERTH_SHARING_H_
