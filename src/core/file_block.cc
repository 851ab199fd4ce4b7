#include "core/file_block.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <ctime>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/descriptors.h"
#include "core/errors.h"
#include "core/extent.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

// Files' addresses are those from 2^62 to 2^63, in slots of 64 TiB.
constexpr uintptr_t kFirstFileAddress = uintptr_t{1} << 62;
constexpr uint64_t kFileSlotBytes = 64 * kTiB;
constexpr size_t kFileSlots = kFirstFileAddress / kFileSlotBytes;

// Gives each open file a slot of addresses. Thread-safe.
class FileSlots {
 public:
  // Never destroyed, since a File may be closed while the process exits.
  static FileSlots& Get() {
    static auto* const slots = new FileSlots();
    return *slots;
  }

  // Returns the slot's first address. Call Release once for each success.
  absl::StatusOr<uintptr_t> Acquire(const struct stat& file) {
    const std::lock_guard lock(mutex_);
    const Inode inode(file.st_dev, file.st_ino);
    auto found = slot_of_.find(inode);
    if (found == slot_of_.end()) {
      if (slot_of_.size() == kFileSlots) {
        return absl::ResourceExhaustedError(
            absl::StrCat(kFileSlots, " files are open, which is the limit"));
      }
      if (unused_.empty()) {
        unused_.push_back(slots_.size());
        slots_.emplace_back();
      }
      found = slot_of_.emplace(inode, unused_.back()).first;
      unused_.pop_back();
      slots_[found->second].inode = inode;
    }
    ++slots_[found->second].users;
    return kFirstFileAddress + found->second * kFileSlotBytes;
  }

  void Release(uintptr_t address) {
    const std::lock_guard lock(mutex_);
    const size_t slot = (address - kFirstFileAddress) / kFileSlotBytes;
    if (--slots_[slot].users != 0) return;
    slot_of_.erase(slots_[slot].inode);
    unused_.push_back(slot);
  }

 private:
  using Inode = std::pair<dev_t, ino_t>;
  struct Slot {
    Inode inode;
    size_t users = 0;
  };

  // Holds the mutex across a fork, so that the child can open and close files.
  FileSlots() {
    const auto unlock = [] { Get().mutex_.unlock(); };
    pthread_atfork([] { Get().mutex_.lock(); }, unlock, unlock);
  }

  std::mutex mutex_;
  std::vector<Slot> slots_;
  std::vector<size_t> unused_;
  std::map<Inode, size_t> slot_of_;
};

// One system call costs about as much as copying this many bytes.
constexpr uint64_t kBytesPerSystemCall = 4 * kKiB;
// Small pieces are combined in a buffer that fits in the L2 cache.
using CombiningBuffer = std::array<std::byte, 64 * kKiB>;

// The leading pieces that should share a system call, through a
// CombiningBuffer: small ones that ascend on `side`, which is in the file, at
// most `max_gap` bytes apart. Always includes the first piece.
std::span<const Piece> PiecesToCombine(std::span<const Piece> pieces, Side side,
                                       uint64_t max_gap) {
  Extent all = ExtentOf(pieces.front(), side);
  size_t count = 1;
  for (; count < pieces.size() && pieces.front().bytes <= kBytesPerSystemCall;
       ++count) {
    const Extent next = ExtentOf(pieces[count], side);
    if (next.bytes() > kBytesPerSystemCall || next.begin < all.end ||
        next.begin - all.end > max_gap ||
        next.end - all.begin > sizeof(CombiningBuffer)) {
      break;
    }
    all.end = next.end;
  }
  return pieces.first(count);
}

// Linux stamps files from a clock that ticks every 1 to 10 ms. Waits until a
// write would get a later timestamp than `time`. The wait is bounded, since a
// file server's clock may be ahead of this host's.
void AwaitTimestampAfter(absl::Time time) {
  constexpr int kMostMilliseconds = 20;
  for (int slept = 0; slept < kMostMilliseconds; ++slept) {
    timespec now = {};
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    if (absl::TimeFromTimespec(now) > time) return;
    absl::SleepFor(absl::Milliseconds(1));
  }
}

}  // namespace

absl::StatusOr<View> FileBlock::Open(const std::string& path, int flags) {
  // Without O_NONBLOCK, opening a named pipe would wait for its other end.
  FileDescriptor file(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666));
  if (file.get() < 0) return FileError(errno, path);
  return Adopt(std::move(file), path);
}

absl::StatusOr<View> FileBlock::Adopt(FileDescriptor file, std::string path) {
  struct stat status = {};
  if (fstat(file.get(), &status) != 0) return FileError(errno, path);
  if (S_ISDIR(status.st_mode) || S_ISFIFO(status.st_mode)) {
    return absl::InvalidArgumentError(absl::StrCat(
        path, " is a ", S_ISDIR(status.st_mode) ? "folder" : "pipe",
        ", not a file"));
  }
  const absl::StatusOr<uintptr_t> address = FileSlots::Get().Acquire(status);
  if (!address.ok()) return Annotate(address.status(), path);
  auto* const first = reinterpret_cast<std::byte*>(*address);
  return View(
      new FileBlock(std::move(file), std::move(path), {first, kFileSlotBytes}),
      first, kFileSlotBytes);
}

FileBlock::FileBlock(FileDescriptor file, std::string path,
                     std::span<const std::byte> addresses)
    : Block({.kind = Kind::kFile,
             .release = Release::kSlow,
             .memory = addresses}),
      file_(std::move(file)),
      path_(std::move(path)) {}

FileBlock::~FileBlock() {
  // The index must forget these addresses before another file can get them.
  host_binding.entry.reset();
  FileSlots::Get().Release(reinterpret_cast<uintptr_t>(origin().memory.data()));
}

absl::StatusOr<FileBlock::Version> FileBlock::ReadVersion() const {
  struct stat status = {};
  if (fstat(file_.get(), &status) != 0) return FileError(errno, path_);
  return Version{static_cast<uint64_t>(status.st_size),
                 absl::TimeFromTimespec(status.st_mtim)};
}

absl::StatusOr<View> FileBlock::OpenUnchanging() const {
  FileDescriptor copy(fcntl(file_.get(), F_DUPFD_CLOEXEC, 0));
  if (copy.get() < 0) return FileError(errno, path_);
  auto watch = std::make_unique<const InodeWatch>(copy.get());
  struct stat status = {};
  if (fstat(copy.get(), &status) != 0) return FileError(errno, path_);
  AwaitTimestampAfter(absl::TimeFromTimespec(status.st_ctim));
  BERTH_ASSIGN_OR_RETURN(View view, Adopt(std::move(copy), path_));
  auto& block = static_cast<FileBlock&>(*view.block());
  block.expected_ = status;
  block.watch_ = std::move(watch);
  return view;
}

absl::Status FileBlock::CheckUnchanged() const {
  if (!expected_) return absl::OkStatus();
  struct stat now = {};
  if (fstat(file_.get(), &now) != 0) return FileError(errno, path_);
  const auto changed = [&](const char* what, auto before, auto after) {
    return absl::DataLossError(absl::StrFormat(
        "%s has changed since it was loaded: its %s was %s, and is now %s",
        path_, what, absl::FormatStreamed(before),
        absl::FormatStreamed(after)));
  };
  if (now.st_size != expected_->st_size)
    return changed("size in bytes", expected_->st_size, now.st_size);
  const absl::Time modified = absl::TimeFromTimespec(now.st_mtim);
  if (const absl::Time before = absl::TimeFromTimespec(expected_->st_mtim);
      modified != before) {
    return changed("modification time", before, modified);
  }
  // `cp -p` and rsync can restore the modification time, but not this time.
  // Moving, deleting or replacing the file also sets it, and leaves the bytes
  // behind an open descriptor as they were.
  const absl::Time status_changed = absl::TimeFromTimespec(now.st_ctim);
  if (const absl::Time before = absl::TimeFromTimespec(expected_->st_ctim);
      status_changed != before && !watch_->OnlyMetadataChanged()) {
    return changed("status-change time", before, status_changed);
  }
  return absl::OkStatus();
}

absl::Status FileBlock::Sync() const {
  if (fsync(file_.get()) == 0) return absl::OkStatus();
  const int error = errno;
  return FileError(error, absl::StrCat(path_, ": cannot sync"));
}

absl::Status FileBlock::ReadAt(uint64_t offset, std::span<std::byte> to) const {
  while (!to.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(file_.get(), to.data(), to.size(), static_cast<off_t>(offset)));
    if (count > 0) {
      offset += count;
      to = to.subspan(count);
      continue;
    }
    const int error = errno;
    const std::string context = absl::StrFormat(
        "%s: cannot read %d bytes at offset %d", path_, to.size(), offset);
    if (count < 0) return FileError(error, context);
    BERTH_ASSIGN_OR_RETURN(const Version version, ReadVersion());
    return absl::OutOfRangeError(
        absl::StrFormat("%s: the file has %d bytes", context, version.bytes));
  }
  return absl::OkStatus();
}

absl::Status FileBlock::WriteAt(uint64_t offset,
                                std::span<const std::byte> from) const {
  while (!from.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(pwrite(
        file_.get(), from.data(), from.size(), static_cast<off_t>(offset)));
    if (count > 0) {
      offset += count;
      from = from.subspan(count);
      continue;
    }
    const int error = count == 0 ? ENOSPC : errno;
    if (error == EBADF) {
      return absl::InvalidArgumentError(
          absl::StrCat(path_, ": the file was opened for reading only"));
    }
    return FileError(
        error, absl::StrFormat("%s: cannot write %d bytes at offset %d", path_,
                               from.size(), offset));
  }
  return absl::OkStatus();
}

absl::Status FileBlock::Read(std::span<const Piece> pieces) const {
  absl::Status read = ReadUnchecked(pieces);
  // Check afterwards, to notice a write during the read too. A change also
  // explains a failed read better than the read's own error.
  BERTH_RETURN_IF_ERROR(CheckUnchanged());
  return read;
}

absl::Status FileBlock::ReadUnchecked(std::span<const Piece> pieces) const {
  CombiningBuffer buffer;
  while (!pieces.empty()) {
    const std::span<const Piece> group =
        PiecesToCombine(pieces, Side::kRead, kBytesPerSystemCall);
    pieces = pieces.subspan(group.size());
    const Piece& first = group.front();
    const size_t bytes = group.back().from - first.from + group.back().bytes;
    std::byte* const to = group.size() == 1 ? first.to : buffer.data();
    BERTH_RETURN_IF_ERROR(ReadAt(OffsetOf(first.from), {to, bytes}));
    if (group.size() == 1) continue;
    for (const Piece& piece : group)
      std::memcpy(piece.to, &buffer[piece.from - first.from], piece.bytes);
  }
  return absl::OkStatus();
}

absl::Status FileBlock::Write(std::span<const Piece> pieces) const {
  CombiningBuffer buffer;
  while (!pieces.empty()) {
    const std::span<const Piece> group =
        PiecesToCombine(pieces, Side::kWritten, /*max_gap=*/0);
    pieces = pieces.subspan(group.size());
    const Piece& first = group.front();
    const size_t bytes = group.back().to - first.to + group.back().bytes;
    const std::byte* from = first.from;
    if (group.size() > 1) {
      for (const Piece& piece : group)
        std::memcpy(&buffer[piece.to - first.to], piece.from, piece.bytes);
      from = buffer.data();
    }
    BERTH_RETURN_IF_ERROR(WriteAt(OffsetOf(first.to), {from, bytes}));
  }
  return absl::OkStatus();
}

}  // namespace berth::internal
