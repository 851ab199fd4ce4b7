// What is behind a buffer handle.

#ifndef BERTH_CORE_BLOCK_H_
#define BERTH_CORE_BLOCK_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/internal/view.h"
#include "berth/owner.h"
#include "berth/stream_view.h"
#include "core/count_shards.h"
#include "core/registration.h"

namespace berth::internal {

// One allocation. It counts users' handles apart from requests' holds, because
// memory that only requests hold is about to be free, and is worth waiting for.
// Subclasses are the port through which a dropped handle reaches the owner.
//
// Threads that slice and copy one large buffer would all write its counts. So
// once it has had much traffic, new slices and holds are counted in per-thread
// shards. Those are merged back when the last other handle is dropped.
class Block {
 public:
  enum class Kind : uint8_t {
    kInvalid,
    kDevice,
    kPinned,
    // Pageable memory that the block owns.
    kPageable,
    kBorrowed,
  };

  // What letting go of the last count can involve.
  enum class Release : uint8_t { kQuick, kSlow, kUserCode };

  // What keeps the memory alive.
  enum class Ownership : uint8_t {
    // The block, or an owner that it holds.
    kBlock,
    // The block, which has it from one of the service's pools.
    kPool,
    // The caller, who may free it as soon as its requests are answered.
    kCaller,
  };

  struct Origin {
    Kind kind = Kind::kInvalid;
    Release release = Release::kQuick;
    Ownership owner = Ownership::kBlock;
    int device = -1;
    // 0 for memory that any service may use.
    uint64_t service = 0;
    std::span<const std::byte> memory = {};
  };

  // What HostAccessIndex keeps in a block of host memory.
  struct HostBinding {
    // Says which device's copies may skip that index. 0 at first.
    std::atomic<uint64_t> device = 0;
    std::atomic<uint64_t> indexed_copies = 0;
    std::unique_ptr<Registration> entry;
  };

  // For a block that keeps the application's `owner`.
  static Release ReleaseOf(const Owner& owner) {
    return owner.use_count() == 0 ? Release::kQuick : Release::kUserCode;
  }

  static Ownership OwnershipOf(const Owner& owner) {
    return owner.use_count() == 0 ? Ownership::kCaller : Ownership::kBlock;
  }

  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  const Origin& origin() const { return origin_; }
  Kind kind() const { return origin_.kind; }

  // Why the block is kInvalid, or its device has failed.
  virtual absl::Status status() const { return absl::OkStatus(); }
  virtual absl::Status RecordUse(const View& view, StreamView stream);
  // A new file descriptor.
  virtual absl::StatusOr<int> Export(const View& view);

  // The caller is a user already, or has a hold.
  void AddUser() {
    if (users_.fetch_add(1, std::memory_order_relaxed) != 0) return;
    AddHold();
    OnUseChanged();
  }
  void DropUser();

  // For a slice, and for a copy of one that is in the shards. True if its count
  // went there too. Only DropShardedUser drops such a count.
  bool AddShardedUser() {
    if (TryAddToShard(CountShards::kUsers, 1)) return true;
    AddUser();
    return false;
  }
  void DropShardedUser() {
    if (!TryAddToShard(CountShards::kUsers, -1)) DropUser();
  }
  // Counts a slice or a copy. The caller is a user.
  void NoteTraffic() {
    // Threads may lose each other's counts, which only delays the shards.
    const uint32_t traffic = traffic_.load(std::memory_order_relaxed);
    if (traffic > kTrafficBeforeSharding) [[likely]]
      return;
    traffic_.store(traffic + 1, std::memory_order_relaxed);
    if (traffic == kTrafficBeforeSharding) OpenShards();
  }

  HostBinding host_binding;

 protected:
  // Starts with one user.
  explicit Block(Origin origin) : origin_(origin) {}
  virtual ~Block() = default;

  bool in_use() const { return users_.load() != 0; }

 private:
  friend class Hold;

  // Each is called on whichever thread changed the count. Two changes of use
  // can be reported in either order, so ask in_use().
  virtual void OnUseChanged() {}
  virtual void OnReleased() { delete this; }

  // The shards take 1 KiB.
  static constexpr uint32_t kTrafficBeforeSharding = 256;
  // In `users_` while the shards are open.
  static constexpr uint64_t kSharded = uint64_t{1} << 62;
  // In both counts while the shards are merged, to keep them from zero.
  static constexpr uint64_t kMerging = uint64_t{1} << 40;

  bool TryAddToShard(CountShards::Count count, int64_t change) {
    CountShards* const shards = open_shards_.load(std::memory_order_acquire);
    return shards != nullptr && shards->TryAdd(count, change);
  }
  void OpenShards();
  void MergeShards();

  void AddHold() {
    if (!TryAddToShard(CountShards::kHolds, 1))
      holds_.fetch_add(1, std::memory_order_relaxed);
  }
  void DropHold() {
    if (!TryAddToShard(CountShards::kHolds, -1) &&
        holds_.fetch_sub(1, std::memory_order_acq_rel) == 1)
      OnReleased();
  }

  const Origin origin_;
  std::atomic<uint64_t> users_ = 1;
  // All users together have one.
  std::atomic<uint64_t> holds_ = 1;
  std::atomic<uint32_t> traffic_ = 0;
  // A block is sharded at most once.
  std::atomic<bool> was_sharded_ = false;
  std::atomic<CountShards*> open_shards_ = nullptr;
  std::unique_ptr<CountShards> shards_;
};

// A request's count on a block.
class Hold {
 public:
  Hold() = default;
  // `block` may be null. Otherwise the caller is a user, or has a hold.
  explicit Hold(Block* block) : block_(block) {
    if (block_ != nullptr) block_->AddHold();
  }
  Hold(Hold&& other) noexcept : block_(std::exchange(other.block_, nullptr)) {}
  Hold& operator=(Hold other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }
  ~Hold() {
    if (block_ != nullptr) block_->DropHold();
  }

  Block* block() const { return block_; }

  // Lets go and returns true, unless that would release a block that is not
  // kQuick, which is no job for an actor.
  bool TryRelease() {
    if (block_ == nullptr) return true;
    if (block_->origin().release != Block::Release::kQuick)
      return ReleaseUnlessLast();
    std::exchange(block_, nullptr)->DropHold();
    return true;
  }

 private:
  bool ReleaseUnlessLast();

  Block* block_ = nullptr;
};

}  // namespace berth::internal

#endif  // BERTH_CORE_BLOCK_H_
