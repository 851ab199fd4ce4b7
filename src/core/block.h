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

namespace berth::internal {

// An RAII handle on an object's entry in a higher layer's index. The object
// owns the handle, and destroying the handle removes the entry.
class Registration {
 public:
  Registration() = default;
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;
  virtual ~Registration() {
    // Not recursive, since a chain can be long.
    while (next != nullptr) next = std::move(next->next);
  }

  // The object's other registrations.
  std::unique_ptr<Registration> next;
};

// How many unfinished requests read and write a buffer.
struct AccessCounts {
  std::atomic<uint64_t> reads = 0;
  std::atomic<uint64_t> writes = 0;
};

// One allocation, with two reference counts: *users* are the application's
// handles, and *holds* belong to unfinished requests. A block with only holds
// will soon be freed, so an allocation can wait for it. Subclasses do the free.
//
// Threads that slice and copy one large buffer would contend on its counts. So
// after many such operations, new slices and holds are counted in per-thread
// shards, which are merged back when the last unsharded handle is dropped.
class Block {
 public:
  enum class Kind : uint8_t {
    kInvalid,
    kDevice,
    kPinned,
    // Pageable memory that the block owns.
    kPageable,
    kBorrowed,
    // A FileBlock, whose addresses must never be dereferenced.
    kFile,
  };

  // What freeing the block costs. Actor threads may free only kQuick blocks.
  enum class Release : uint8_t { kQuick, kSlow, kUserCode };

  // What keeps the memory alive.
  enum class Ownership : uint8_t {
    // The block owns the memory, or holds an Owner that does.
    kBlock,
    // The block leases the memory from one of the service's pools.
    kPool,
    // The caller owns the memory, and may free it after the last reply.
    kCaller,
    // Like kPool, for a kSpillable buffer, whose pages may be unmapped.
    kSpillable,
  };

  struct Origin {
    Kind kind = Kind::kInvalid;
    Release release = Release::kQuick;
    Ownership owner = Ownership::kBlock;
    int device = -1;
    // The owning service's number, or 0 for memory that any service may use.
    uint64_t service = 0;
    std::span<const std::byte> memory = {};
  };

  // HostAccessIndex's state for a block of host memory.
  struct HostBinding {
    // Encodes the device whose copies may bypass HostAccessIndex. 0 if unset.
    std::atomic<uint64_t> device = 0;
    std::atomic<uint64_t> indexed_copies = 0;
    std::unique_ptr<Registration> entry;
  };

  // The Release and Ownership for a block with `owner`, which may be empty.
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
  bool is_spillable() const { return origin_.owner == Ownership::kSpillable; }

  // Null unless is_spillable().
  virtual std::shared_ptr<AccessCounts> unfinished_accesses() const {
    return nullptr;
  }

  // Not OK if the block is kInvalid, or its device has failed.
  virtual absl::Status status() const { return absl::OkStatus(); }
  virtual absl::Status RecordUse(const View& view, StreamView stream);
  // Returns a new file descriptor through which to share the memory.
  virtual absl::StatusOr<int> Export(const View& view);

  // The caller must already have a user reference or a hold.
  void AddUser() {
    if (users_.fetch_add(1, std::memory_order_relaxed) != 0) return;
    AddHold();
    OnUseChanged();
  }
  void DropUser();

  // Adds a user reference. Returns true if the reference was counted in this
  // thread's shard; it must then be dropped with DropShardedUser.
  bool AddShardedUser() {
    if (TryAddToShard(CountShards::kUsers, 1)) return true;
    AddUser();
    return false;
  }
  void DropShardedUser() {
    if (!TryAddToShard(CountShards::kUsers, -1)) DropUser();
  }
  // Counts a slice or copy, and after many switches to per-thread reference
  // counts. The caller must hold a user reference.
  void NoteTraffic() {
    // Racing threads may lose increments, which only delays the sharding.
    const uint32_t traffic = traffic_.load(std::memory_order_relaxed);
    if (traffic > kTrafficBeforeSharding) [[likely]]
      return;
    traffic_.store(traffic + 1, std::memory_order_relaxed);
    if (traffic == kTrafficBeforeSharding) OpenShards();
  }

  HostBinding host_binding;

 protected:
  // The new block has one user reference, which the caller owns.
  explicit Block(Origin origin) : origin_(origin) {}
  virtual ~Block() = default;

  bool in_use() const { return users_.load() != 0; }

 private:
  friend class Hold;

  // OnUseChanged runs when the user count reaches or leaves zero, OnReleased
  // when the hold count reaches zero, each on the thread that changed it.
  // OnUseChanged calls can be reordered, so overrides must read in_use().
  virtual void OnUseChanged() {}
  virtual void OnReleased() { delete this; }

  // The shards take 1 KiB, so only heavily used blocks get them.
  static constexpr uint32_t kTrafficBeforeSharding = 256;
  // A flag in `users_`, set while the shards are open.
  static constexpr uint64_t kSharded = uint64_t{1} << 62;
  // Added to both counts during a merge, so that neither reaches zero.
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
  // All users together count as one hold.
  std::atomic<uint64_t> holds_ = 1;
  std::atomic<uint32_t> traffic_ = 0;
  // A block is sharded at most once.
  std::atomic<bool> was_sharded_ = false;
  std::atomic<CountShards*> open_shards_ = nullptr;
  std::unique_ptr<CountShards> shards_;
};

// A request's reference to a block, which stops the memory from being freed.
class Hold {
 public:
  Hold() = default;
  // The caller must already have a reference to `block`, unless it is null.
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

  // Drops the hold and returns true, unless it is the last reference and the
  // free is slow or runs user code, which an actor thread must avoid.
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
