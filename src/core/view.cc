#include "berth/internal/view.h"

#include <cstdint>
#include <cstdlib>
#include <limits>
#include <span>

#include "absl/strings/str_format.h"
#include "core/block.h"
#include "core/size.h"

namespace berth::internal {
namespace {

class InvalidBlock final : public Block {
 public:
  explicit InvalidBlock(absl::Status why) : Block({}), why_(std::move(why)) {}
  absl::Status status() const override { return why_; }

 private:
  const absl::Status why_;
};

class HostBlock final : public Block {
 public:
  HostBlock(Kind kind, Release release, std::span<const std::byte> memory,
            std::shared_ptr<const void> owner)
      : Block({.kind = kind, .release = release, .memory = memory}),
        owner_(std::move(owner)) {}

 private:
  const std::shared_ptr<const void> owner_;
};

// Casts away const, which is safe as the typed handles prevent const writes.
std::byte* Untyped(const void* data) {
  return static_cast<std::byte*>(const_cast<void*>(data));
}

// Out of line, so that a valid slice does not pay for the error's stack frame.
[[gnu::cold, gnu::noinline]] View SliceOutOfRange(size_t offset, size_t count,
                                                  size_t size) {
  return View::Invalid(absl::OutOfRangeError(absl::StrFormat(
      "a slice of %d elements at offset %d does not fit in %d elements", count,
      offset, size)));
}

}  // namespace

View::View(const View& other) : View(other.block_, other.data_, other.bytes_) {
  if (other.sharded_) {
    sharded_ = block_->AddShardedUser();
  } else if (block_ != nullptr) {
    block_->AddUser();
  }
}

void View::Drop() { sharded_ ? block_->DropShardedUser() : block_->DropUser(); }

View View::Invalid(absl::Status why) {
  return {new InvalidBlock(std::move(why)), nullptr, 0};
}

View View::Allocate(size_t count, size_t element_bytes, size_t alignment) {
  const absl::StatusOr<uint64_t> bytes = BytesOf(count, element_bytes);
  if (!bytes.ok()) return Invalid(bytes.status());
  if (*bytes == 0) return Adopt(nullptr, 0, nullptr);
  // Use calloc, which returns zeroed memory without touching fresh pages.
  constexpr uint64_t kLargest = std::numeric_limits<ptrdiff_t>::max() / 2;
  void* storage =
      *bytes > kLargest ? nullptr : std::calloc(*bytes + alignment - 1, 1);
  if (storage == nullptr) {
    return Invalid(absl::ResourceExhaustedError(
        absl::StrFormat("cannot allocate %d bytes of host memory", *bytes)));
  }
  const auto start = reinterpret_cast<uintptr_t>(storage);
  return Adopt(Untyped(storage) + (RoundUp(start, alignment) - start), *bytes,
               std::shared_ptr<void>(storage, std::free));
}

View View::Adopt(const void* data, size_t bytes,
                 std::shared_ptr<const void> storage) {
  return {new HostBlock(Block::Kind::kPageable, Block::Release::kSlow,
                        {Untyped(data), bytes}, std::move(storage)),
          Untyped(data), bytes};
}

View View::Borrow(const void* data, size_t bytes,
                  std::shared_ptr<const void> owner) {
  if (data == nullptr && bytes != 0) {
    return Invalid(absl::InvalidArgumentError(
        absl::StrFormat("cannot borrow %d bytes at a null pointer", bytes)));
  }
  const Block::Release release = Block::ReleaseOf(owner);
  return {new HostBlock(Block::Kind::kBorrowed, release, {Untyped(data), bytes},
                        std::move(owner)),
          Untyped(data), bytes};
}

bool View::ok() const {
  return block_ != nullptr && block_->kind() != Block::Kind::kInvalid;
}

absl::Status View::status() const {
  if (block_ != nullptr) return block_->status();
  return absl::InvalidArgumentError(
      "the handle refers to nothing: it was never set, or was moved from");
}

int View::device() const {
  return block_ == nullptr ? -1 : block_->origin().device;
}

View View::Slice(size_t offset, size_t count, size_t element_bytes) const {
  if (!ok()) [[unlikely]]
    return *this;
  size_t end = 0;
  if (__builtin_add_overflow(offset, count, &end) ||
      __builtin_mul_overflow(end, element_bytes, &end) || end > bytes_) {
    return SliceOutOfRange(offset, count, bytes_ / element_bytes);
  }
  block_->NoteTraffic();
  const bool sharded = block_->AddShardedUser();
  return {block_, data_ + offset * element_bytes, count * element_bytes,
          sharded};
}

View View::Cast(size_t element_bytes, size_t alignment) const {
  if (!ok()) return *this;
  if (bytes_ % element_bytes != 0) {
    return Invalid(absl::InvalidArgumentError(
        absl::StrFormat("%d bytes are not a whole number of %d-byte elements",
                        bytes_, element_bytes)));
  }
  if (block_->kind() != Block::Kind::kFile &&
      reinterpret_cast<uintptr_t>(data_) % alignment != 0) {
    return Invalid(absl::InvalidArgumentError(
        absl::StrFormat("address %p is not aligned to the element's %d bytes",
                        data_, alignment)));
  }
  return *this;
}

absl::Status View::RecordUse(StreamView stream) const {
  return ok() ? block_->RecordUse(*this, stream) : status();
}

std::string View::Describe(const char* handle_name,
                           size_t element_bytes) const {
  if (!ok()) {
    return absl::StrFormat("%s(invalid: %s)", handle_name, status().message());
  }
  std::string place = "pageable";
  if (block_->kind() == Block::Kind::kPinned) place = "pinned";
  if (block_->kind() == Block::Kind::kBorrowed) place = "borrowed";
  if (block_->kind() == Block::Kind::kFile) place = "file";
  if (device() >= 0) place = absl::StrFormat("device %d", device());
  return absl::StrFormat("%s(%d x %d B, %s)", handle_name,
                         bytes_ / element_bytes, element_bytes, place);
}

}  // namespace berth::internal
