#include "transfer/host_access_index.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/container/fixed_array.h"
#include "absl/container/inlined_vector.h"
#include "core/object_cache.h"

namespace berth::internal {
namespace {

// Copies of a buffer that are indexed before the buffer is bound to its device.
// Binding costs as much as indexing one copy.
constexpr uint64_t kCopiesBeforeBinding = 4;
constexpr uint64_t kUnboundStamp = std::numeric_limits<uint64_t>::max();
constexpr Extent kAllMemory = {0, uintptr_t{1} << 62};

Extent RangeOf(const Block& block) {
  return Extent::Of(block.origin().memory.data(), block.origin().memory.size());
}

}  // namespace

class HostAccessIndex::TransferEntry final : public Registration {
 public:
  struct Indexed : Entry {
    int device = 0;
  };

  static void* operator new(size_t /*bytes*/) {
    return ObjectCache<TransferEntry>::Allocate();
  }
  static void operator delete(void* storage) {
    ObjectCache<TransferEntry>::Free(storage);
  }

  // The caller holds the index's lock.
  TransferEntry(HostAccessIndex& index, const Transfer& transfer, size_t count)
      : index_(index), accesses_(count) {
    for (const DevicePart& part : transfer.parts) {
      queued_on_.push_back(part.device);
      ++index_.devices_[part.device].indexed_requests;
    }
    Indexed* entry = accesses_.data();
    VisitHostAccesses(transfer, [&](size_t number, Side side, Block&) {
      const CopyOp& op = transfer.ops[number];
      entry->device = op.device;
      if (IsStaged(op.kind)) entry->staged_by = &transfer;
      entry->Set(side, op.footprint.On(side), op.pieces, ++index_.last_serial_);
      index_.devices_[op.device].accessed.Add(*entry++);
    });
  }

  ~TransferEntry() override {
    const std::lock_guard lock(index_.mutex_);
    for (Indexed& indexed : accesses_)
      index_.devices_[indexed.device].accessed.Remove(indexed);
    for (const int device : queued_on_)
      --index_.devices_[device].indexed_requests;
  }

 private:
  HostAccessIndex& index_;
  absl::FixedArray<Indexed, 1> accesses_;
  absl::InlinedVector<int, 2> queued_on_;
};

// Removes a block's binding when the block is destroyed, at which point the
// block has no unfinished copies. A BlockEntry can outlive the service.
class HostAccessIndex::BlockEntry final : public Registration {
 public:
  // Creates a binding of `block` to `device`. The caller adds it to an index.
  static Binding& Attach(HostAccessIndex& index, Block& block, Device& device) {
    auto entry = std::make_unique<BlockEntry>(index.shared_from_this(), device);
    Binding& binding = entry->binding_;
    binding.range = RangeOf(block);
    block.host_binding.entry = std::move(entry);
    return binding;
  }

  BlockEntry(std::shared_ptr<HostAccessIndex> index, Device& device)
      : index_(std::move(index)), device_(device) {}

  ~BlockEntry() override {
    if (index_->fork_.forked()) return;
    const std::lock_guard lock(index_->mutex_);
    if (binding_.bound_block != nullptr) device_.bound.Remove(binding_);
    if (binding_.is_linked()) device_.accessed.Remove(binding_);
    binding_.unlink();
  }

 private:
  const std::shared_ptr<HostAccessIndex> index_;
  Device& device_;
  Binding binding_;
};

template <typename Visit>
void HostAccessIndex::VisitHostAccesses(const Transfer& transfer, Visit visit) {
  for (size_t number = 0; number < transfer.ops.size(); ++number) {
    const CopyOp& op = transfer.ops[number];
    if (IsHostMemory(op.to.block()) && !op.footprint.written.empty())
      visit(number, Side::kWritten, *op.to.block());
    if (IsHostMemory(op.from.block()) && !op.footprint.read.empty())
      visit(number, Side::kRead, *op.from.block());
  }
}

HostAccessIndex::HostAccessIndex(
    uint64_t service, const std::vector<const AdmissionLimiter*>& queues,
    std::function<bool(const void*)> in_pinned_pool)
    : service_(service),
      in_pinned_pool_(std::move(in_pinned_pool)),
      devices_(queues.size()) {
  for (size_t i = 0; i < queues.size(); ++i) {
    devices_[i].queue = queues[i];
    devices_[i].all_memory.range = kAllMemory;
  }
}

inline HostAccessIndex::Entry* HostAccessIndex::FindConflict(
    ConflictIndex& index, const ConflictIndex::Access& access) {
  if (index.empty()) return nullptr;
  size_t next_piece = 0;
  return static_cast<Entry*>(index.FindEarlier(
      access, next_piece, [](const ConflictIndex::Access& earlier) {
        const Transfer* staged = static_cast<const Entry&>(earlier).staged_by;
        return staged != nullptr && staged->staging_stopped();
      }));
}

std::vector<HostWait> HostAccessIndex::FindWaits(const Transfer& transfer) {
  std::vector<HostWait> waits;
  VisitHostAccesses(transfer, [&](size_t number, Side side, Block& block) {
    const CopyOp& op = transfer.ops[number];
    ConflictIndex::Access access;
    // Use a serial above all in the index, even those UnbindFromOthers adds.
    access.Set(side, op.footprint.On(side), op.pieces,
               std::numeric_limits<int64_t>::max());
    UnbindFromOthers(block, access, op.device);
    for (int other = 0; std::cmp_less(other, devices_.size()); ++other) {
      if (other == op.device) continue;
      DropUnboundIfDone(devices_[other]);
      if (FindConflict(devices_[other].accessed, access) != nullptr)
        waits.push_back({number, side, other});
    }
  });
  return waits;
}

void HostAccessIndex::Add(Transfer& transfer) {
  size_t count = 0;
  VisitHostAccesses(transfer, [&](size_t, Side, Block&) { ++count; });
  if (count == 0) return;
  transfer.Register(std::make_unique<TransferEntry>(*this, transfer, count));
  VisitHostAccesses(transfer, [&](size_t number, Side, Block& block) {
    // The count is atomic, so a block binds once even if services share it.
    if (!BindsAtFirstCopy(block) &&
        ++block.host_binding.indexed_copies == kCopiesBeforeBinding) {
      TryBind(block, transfer.ops[number].device);
    }
  });
}

// Ends each binding to another device that `access` to `block` overlaps.
void HostAccessIndex::UnbindFromOthers(Block& block,
                                       const ConflictIndex::Access& access,
                                       int device) {
  if (block.kind() == Block::Kind::kBorrowed && !pool_is_borrowed_ &&
      in_pinned_pool_(block.origin().memory.data())) {
    pool_is_borrowed_ = true;
    for (Device& each : devices_) Unbind(each, each.all_memory, kWritten);
  }
  if (BindsAtFirstCopy(block) && !IsBound(block, device, /*writes=*/false)) {
    const uint64_t stamp = block.host_binding.device.exchange(kUnboundStamp);
    if (stamp != kUnboundStamp) {
      Device& old = devices_[(stamp - PoolStamp(0)) / 2];
      Unbind(old, BlockEntry::Attach(*this, block, old), stamp);
    }
  }
  for (Device& other : devices_) {
    if (&other == &devices_[device]) continue;
    while (auto* bound =
               static_cast<Binding*>(FindConflict(other.bound, access))) {
      other.bound.Remove(*bound);
      Block& its_block = *std::exchange(bound->bound_block, nullptr);
      Unbind(other, *bound,
             its_block.host_binding.device.exchange(kUnboundStamp));
    }
  }
}

void HostAccessIndex::Unbind(Device& device, Binding& binding, uint64_t stamp) {
  Enter(device.accessed, binding,
        (stamp & kWritten) != 0 ? Side::kWritten : Side::kRead);
  device.unbound.push_back(binding);
}

void HostAccessIndex::TryBind(Block& block, int device) {
  if (block.host_binding.entry != nullptr) return;
  ConflictIndex::Access whole;
  whole.Set(Side::kWritten, RangeOf(block), {}, last_serial_ + 1);
  Device& own = devices_[device];
  const auto shares_it = [&](Device& other) {
    return &other != &own && (FindConflict(other.bound, whole) != nullptr ||
                              FindConflict(other.accessed, whole) != nullptr);
  };
  if (std::any_of(devices_.begin(), devices_.end(), shares_it)) return;
  Binding& binding = BlockEntry::Attach(*this, block, own);
  binding.bound_block = &block;
  Enter(own.bound, binding, Side::kWritten);
  block.host_binding.device = Stamp(device);
}

void HostAccessIndex::Enter(ConflictIndex& index, Binding& binding, Side side) {
  binding.Set(side, binding.range, {}, ++last_serial_);
  index.Add(binding);
}

// Copies that skipped the index were admitted before the unbinding, so they are
// done once every request in the device's queue is an indexed one.
void HostAccessIndex::DropUnboundIfDone(Device& device) {
  if (device.unbound.empty() ||
      device.queue->depth() > device.indexed_requests) {
    return;
  }
  device.unbound.clear_and_dispose(
      [&](Binding* binding) { device.accessed.Remove(*binding); });
}

}  // namespace berth::internal
