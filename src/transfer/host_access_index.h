#ifndef BERTH_TRANSFER_HOST_ACCESS_INDEX_H_
#define BERTH_TRANSFER_HOST_ACCESS_INDEX_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "berth/internal/fork_detector.h"
#include "core/admission_limiter.h"
#include "core/block.h"
#include "core/intrusive_list.h"
#include "transfer/conflict_index.h"
#include "transfer/transfer.h"

namespace berth::internal {

// Orders copies on different devices that share host memory, since a CopyEngine
// sees only its own device's copies. This index has the host ranges of all
// unfinished requests, and lists the other devices that a new request must wait
// for. Those devices' engines do the waiting.
//
// Most host buffers serve one device, and their copies should not take a global
// lock. So a buffer can be *bound* to a device, whose copies of it then skip
// the index. A block of the pinned pool is bound at its first copy. Other
// memory can be aliased by several blocks (two calls to Borrow, say), so it is
// bound only after a few copies, by entering its whole range here.
//
// Another device's access *unbinds* the buffer for good. Until the old device
// has finished all requests that skipped the index, the buffer's whole range
// counts as written by that device if any of them wrote, and otherwise as read.
class HostAccessIndex : public std::enable_shared_from_this<HostAccessIndex> {
 public:
  // `queues` admit each device's copies, and must outlive every request.
  // `in_pinned_pool` is thread-safe.
  HostAccessIndex(uint64_t service,
                  const std::vector<const AdmissionLimiter*>& queues,
                  std::function<bool(const void*)> in_pinned_pool);

  // Whether a single-device transfer may skip the index, as all its host
  // buffers are bound to its device. Call after admission, so that a thread
  // that unbinds a buffer sees the transfer in the queue. Thread-safe.
  bool MaySkip(const Transfer& transfer) const {
    for (const CopyOp& op : transfer.ops) {
      Block* const to = op.to.block();
      Block* const from = op.from.block();
      if ((IsHostMemory(to) && !IsBound(*to, op.device, /*writes=*/true)) ||
          (IsHostMemory(from) && !IsBound(*from, op.device, /*writes=*/false)))
        return false;
    }
    return true;
  }

  // Hold this mutex from FindWaits until the transfer has been sent, so that
  // the engines receive requests in the order in which they were indexed.
  std::mutex& mutex() { return mutex_; }
  // The waits on other devices that `transfer` needs. Call before admission.
  std::vector<HostWait> FindWaits(const Transfer& transfer);
  // Indexes `transfer` until its last op ends. Call after it is admitted on all
  // its devices, and before Transfer::AddWaits.
  void Add(Transfer& transfer);

 private:
  class TransferEntry;
  class BlockEntry;

  struct Entry : ConflictIndex::Access {
    // Set for a staged copy, which can stop using host memory before it ends.
    const Transfer* staged_by = nullptr;
  };
  // A bound buffer's whole range, indexed in place of its individual copies.
  struct Binding : Entry, ListHook {
    Extent range;
    // Null once unbound. The Binding then stays in Device::unbound until the
    // copies that skipped the index have ended.
    Block* bound_block = nullptr;
  };

  struct Device {
    const AdmissionLimiter* queue = nullptr;
    // Bindings that are in force.
    ConflictIndex bound;
    // The host ranges of indexed requests and of the Bindings in `unbound`.
    ConflictIndex accessed;
    IntrusiveList<Binding> unbound;
    // How many of the requests in `queue` are indexed.
    uint64_t indexed_requests = 0;
    // An all-address range, indexed when every pool block is unbound at once.
    Binding all_memory;
  };

  // True for a file too, whose accesses are ordered as host memory's are.
  static bool IsHostMemory(const Block* block) {
    return block != nullptr && block->origin().device < 0;
  }
  // Calls `visit(op_number, side, block)` for each access to host memory.
  template <typename Visit>
  static void VisitHostAccesses(const Transfer& transfer, Visit visit);

  // A *stamp*, stored in Block::HostBinding::device, names the device that a
  // block is bound to. Services can share a block from outside the pool, so its
  // stamp names the service too. kWritten is set once an unindexed copy writes.
  static constexpr uint64_t kWritten = 1;
  static uint64_t PoolStamp(int device) { return 2 * (uint64_t{1} + device); }
  uint64_t Stamp(int device) const { return service_ << 16 | 2 * device; }

  bool BindsAtFirstCopy(const Block& block) const {
    return block.origin().owner == Block::Ownership::kPool &&
           !pool_is_borrowed_.load();
  }
  // Whether `block` is bound to `device`. Also binds a pool's block at its
  // first copy, and records a write.
  bool IsBound(Block& block, int device, bool writes) const {
    const bool binds = BindsAtFirstCopy(block);
    const uint64_t own = binds ? PoolStamp(device) : Stamp(device);
    std::atomic<uint64_t>& stamp = block.host_binding.device;
    for (uint64_t seen = stamp.load();
         (seen & ~kWritten) == own || (seen == 0 && binds);) {
      const uint64_t wanted = seen | own | (writes ? kWritten : 0);
      if (seen == wanted || stamp.compare_exchange_weak(seen, wanted))
        return true;
    }
    return false;
  }

  static Entry* FindConflict(ConflictIndex& index,
                             const ConflictIndex::Access& access);
  void UnbindFromOthers(Block& block, const ConflictIndex::Access& access,
                        int device);
  // `stamp` is the block's last Block::HostBinding::device value while bound.
  void Unbind(Device& device, Binding& binding, uint64_t stamp);
  void TryBind(Block& block, int device);
  void Enter(ConflictIndex& index, Binding& binding, Side side);
  static void DropUnboundIfDone(Device& device);

  const ForkDetector fork_;
  const uint64_t service_;
  const std::function<bool(const void*)> in_pinned_pool_;
  // Set once pinned-pool memory has been copied through Borrow. Pool blocks can
  // then be aliased, so they are bound like any other memory.
  std::atomic<bool> pool_is_borrowed_ = false;

  alignas(64) std::mutex mutex_;
  std::vector<Device> devices_;
  uint64_t last_serial_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_HOST_ACCESS_INDEX_H_
