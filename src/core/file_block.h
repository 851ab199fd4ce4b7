#ifndef BERTH_CORE_FILE_BLOCK_H_
#define BERTH_CORE_FILE_BLOCK_H_

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "berth/file_descriptor.h"
#include "berth/internal/piece.h"
#include "core/block.h"
#include "core/inode_watch.h"

namespace berth::internal {

// An open file, as a Block. Each file (by inode) is given a range of addresses
// above any that memory can have, with one address for each of its bytes. So
// the code that plans and orders copies by address works for files unchanged.
// The file is never mapped, as a file that shrinks would then raise SIGBUS.
//
// Thread-safe. Every error names the file.
class FileBlock final : public Block {
 public:
  // Changes whenever the file is written.
  struct Version {
    uint64_t bytes;
    absl::Time modified;

    bool operator==(const Version&) const = default;
  };

  // Both return a view of all of the file's addresses. `flags` are open's.
  static absl::StatusOr<View> Open(const std::string& path, int flags);
  static absl::StatusOr<View> Adopt(FileDescriptor file, std::string path);

  // Opens the file again, as it is now. Once the file is written, Read and
  // CheckUnchanged on the result give DataLoss. May sleep for a few
  // milliseconds if the file has only just been written.
  absl::StatusOr<View> OpenUnchanging() const;
  absl::Status CheckUnchanged() const;

  // Null if `block` is not a file.
  static const FileBlock* Of(const Block& block) {
    return block.kind() == Kind::kFile ? static_cast<const FileBlock*>(&block)
                                       : nullptr;
  }
  // `view` must be a file's.
  static const FileBlock& Of(const View& view) {
    return static_cast<const FileBlock&>(*view.block());
  }

  const std::string& path() const { return path_; }
  int descriptor() const { return file_.get(); }
  absl::StatusOr<Version> ReadVersion() const;
  absl::Status Sync() const;

  // OutOfRange if the file ends before `to` is full.
  absl::Status ReadAt(uint64_t offset, std::span<std::byte> to) const;
  absl::Status WriteAt(uint64_t offset, std::span<const std::byte> from) const;

  // Copy `pieces`, whose sources (Read) or destinations (Write) are this file's
  // addresses. Small pieces that are close in the file share a system call.
  absl::Status Read(std::span<const Piece> pieces) const;
  absl::Status Write(std::span<const Piece> pieces) const;

 private:
  FileBlock(FileDescriptor file, std::string path,
            std::span<const std::byte> addresses);
  ~FileBlock() override;

  absl::Status ReadUnchecked(std::span<const Piece> pieces) const;

  uint64_t OffsetOf(const std::byte* address) const {
    return address - origin().memory.data();
  }

  const FileDescriptor file_;
  const std::string path_;
  // Set by OpenUnchanging, before the block is shared.
  std::optional<struct stat> expected_;
  std::unique_ptr<const InodeWatch> watch_;
};

}  // namespace berth::internal

#endif  // BERTH_CORE_FILE_BLOCK_H_
