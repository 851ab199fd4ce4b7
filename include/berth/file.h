#ifndef BERTH_FILE_H_
#define BERTH_FILE_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/internal/handle.h"

namespace berth {

// Part of a file, as the source or destination of a copy. It keeps the file
// open. See internal::Handle for the members that all buffer handles share.
template <typename T>
class FileRange : public internal::Handle<FileRange, T> {
 public:
  static constexpr const char* kName = "FileRange";

  using internal::Handle<berth::FileRange, T>::Handle;

  // The file is not mapped into memory.
  T* data() const = delete;
};

// A reference-counted handle on an open file, which is closed once no handle,
// range or request uses it. Thread-safe, and usable with any service.
//
// Copies from and to a file take effect in call order, as copies of memory do,
// even through two Files that were opened separately. Reading past the end of
// the file fails with OutOfRange, and writing past the end extends the file.
class File {
 public:
  enum class Mode : uint8_t { kRead, kReadWrite };

  // Opens a file that exists.
  static absl::StatusOr<File> Open(const std::filesystem::path& path,
                                   Mode mode = Mode::kRead);
  // Creates a file, or empties one that exists, for reading and writing.
  static absl::StatusOr<File> Create(const std::filesystem::path& path);

  // The `count` elements that start at `byte_offset`, which need not be
  // aligned. The range is invalid if it ends beyond 64 TiB.
  template <typename T>
  FileRange<T> Range(uint64_t byte_offset, size_t count) const {
    return FileRange<T>(RangeBytes(byte_offset, count, sizeof(T)));
  }

  // The file's length now, in bytes.
  absl::StatusOr<uint64_t> Size() const;
  // Blocks until what finished copies have written is on the disk, as fsync.
  absl::Status Sync() const;

 private:
  explicit File(internal::View whole) : whole_(std::move(whole)) {}

  internal::View RangeBytes(uint64_t byte_offset, size_t count,
                            size_t element_bytes) const;

  internal::View whole_;
};

}  // namespace berth

#endif  // BERTH_FILE_H_
