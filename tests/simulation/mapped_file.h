#ifndef BERTH_TESTS_SIMULATION_MAPPED_FILE_H_
#define BERTH_TESTS_SIMULATION_MAPPED_FILE_H_

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>

#include "absl/strings/str_cat.h"
#include "berth/file.h"
#include "berth/file_descriptor.h"
#include "core/status_macros.h"
#include "simulation/address_space.h"

namespace berth::simulation {

// A real file with no name, which is also mapped, so that the checks can look
// at it as they look at memory.
class MappedFile {
 public:
  explicit MappedFile(size_t bytes)
      : descriptor_(memfd_create("berth-simulation", MFD_CLOEXEC)) {
    BERTH_CHECK(ftruncate(descriptor_.get(), static_cast<off_t>(bytes)) == 0);
    void* const data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_POPULATE, descriptor_.get(), 0);
    BERTH_CHECK(data != MAP_FAILED);
    memory_ = {static_cast<std::byte*>(data), bytes};
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() { munmap(memory_.data(), memory_.size()); }

  Bytes memory() const { return memory_; }

  // Opens a new File, and returns all its bytes.
  FileRange<std::byte> Open() const {
    const absl::StatusOr<File> file =
        File::Open(absl::StrCat("/proc/self/fd/", descriptor_.get()),
                   File::Mode::kReadWrite);
    BERTH_CHECK(file.ok());
    return file->Range<std::byte>(0, memory_.size());
  }

 private:
  const FileDescriptor descriptor_;
  Bytes memory_;
};

}  // namespace berth::simulation

#endif  // BERTH_TESTS_SIMULATION_MAPPED_FILE_H_
