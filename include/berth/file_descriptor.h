#ifndef BERTH_FILE_DESCRIPTOR_H_
#define BERTH_FILE_DESCRIPTOR_H_

#include <utility>

namespace berth {

// Owns a file descriptor, and closes it. One thread may use it at a time.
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
  // Gives up ownership: the caller must close the returned descriptor.
  [[nodiscard]] int release() { return std::exchange(descriptor_, -1); }

 private:
  int descriptor_;
};

}  // namespace berth

#endif  // BERTH_FILE_DESCRIPTOR_H_
