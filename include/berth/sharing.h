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

namespace berth {

// Owns a file descriptor, and closes it. Any one thread may use it at a time.
class FileDescriptor {
 public:
  explicit FileDescriptor(int descriptor = -1) : descriptor_(descriptor) {}
  FileDescriptor(FileDescriptor&& other) noexcept
      : descriptor_(other.release()) {}
  FileDescriptor& operator=(FileDescriptor other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~FileDescriptor();

  int get() const { return descriptor_; }
  // The caller must close it.
  [[nodiscard]] int release() { return std::exchange(descriptor_, -1); }

 private:
  int descriptor_;
};

namespace internal {

absl::StatusOr<FileDescriptor> ExportBytes(const View& buffer);
absl::StatusOr<View> ImportBytes(const Device& device, int descriptor,
                                 Elements elements);

}  // namespace internal

// A new descriptor, closed on exec, to send to another process with the
// buffer's size. It gives access to that buffer alone, for reading and writing,
// and keeps the memory whatever becomes of this process. InvalidArgument unless
// the handle is the whole of a kShareable buffer that is not empty. It blocks
// until the earlier requests on the buffer are over, so the importer sees them.
template <typename T>
absl::StatusOr<FileDescriptor> ExportBuffer(const DeviceRef<T>& buffer) {
  return internal::ExportBytes(ViewOf(buffer));
}

// Maps an exported buffer of `count` elements, on a device of the hardware that
// has it, or of one linked to that. The descriptor stays the caller's, and may
// be closed at once. As with Device::Wrap, the memory is outside the device's
// cap and accounts. It fails for another descriptor, or a size that differs by
// a page or more, and is Unimplemented without Capabilities::shareable_memory.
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
