#ifndef BERTH_ACTORS_SPILL_PAGE_HOLD_H_
#define BERTH_ACTORS_SPILL_PAGE_HOLD_H_

#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "actors/spill/hold_arbiter.h"
#include "actors/spill/spill_handle.h"
#include "berth/internal/fork_detector.h"
#include "berth/internal/view.h"
#include "messages/spill_messages.h"

namespace berth::internal {

using BufferRanges = absl::InlinedVector<BufferRange, 2>;

// Sorts `ranges` by device and address, and joins those that touch.
void MergeRanges(BufferRanges& ranges);

// A set of spillable pages, or an amount of free device memory. Once the hold
// is *taken*, its pages are not spilled, and absent ones are brought in, until
// it is released or destroyed. This is the state behind a Residency.
//
// Build the hold on one thread. The functions that take a Lock, and Release,
// are thread-safe.
class PageHold {
 public:
  using Demands = absl::InlinedVector<HoldArbiter::Demand, 1>;
  using Holder = SpillTable::Holder;
  using Lock = SpillHandle::Lock;

  PageHold(std::shared_ptr<SpillHandle> spill, Holder holder)
      : spill_(std::move(spill)), holder_(holder) {}
  PageHold(const PageHold&) = delete;
  PageHold& operator=(const PageHold&) = delete;
  ~PageHold() { Release(); }

  // Holds the pages of `views` that are under a Residency now. Null if none
  // are.
  static std::shared_ptr<PageHold> ExtendResidencies(
      const std::shared_ptr<SpillHandle>& spill, std::span<const View> views);

  // Adds the pages of `view`, which must be spillable, and keeps it allocated.
  void Add(const View& view, bool written);
  // The caller keeps `buffer` allocated for the life of the hold.
  void AddPages(SpillableBuffer& buffer, Extent pages, bool written);
  void SetRoom(int device, uint64_t bytes) { room_ = {device, bytes}; }
  // Call after the last Add.
  void Seal() {
    MergeRanges(pages_);
    MergeRanges(written_);
  }

  Holder holder() const { return holder_; }
  std::span<const View> buffers() const { return buffers_; }
  // Sorted by device.
  std::span<const BufferRange> pages() const { return pages_; }
  std::span<const BufferRange> written() const { return written_; }
  int room_device() const { return room_.first; }
  uint64_t room_bytes() const { return room_.second; }

  // Whether an unfinished request may conflict with the hold's accesses.
  bool HasConflictingRequests() const;

  // Takes the hold if its pages are resident, no Spill of them is pending, and
  // the arbiter allows it.
  bool TryTake(int priority);
  // Takes the hold if its pages are resident, and residencies or launches
  // already hold them all.
  bool TryShare();

  // One for each device, in index order.
  Demands ReadDemands(const Lock& lock) const;
  void Take(const Lock& lock, bool overtakes);
  // Call once all the pages are resident.
  void MarkWritten(const Lock& lock) const;
  // Does nothing unless the hold is taken.
  void Release();

 private:
  void Count(const Lock& lock, int change) const;

  const std::shared_ptr<SpillHandle> spill_;
  const Holder holder_;
  const ForkDetector fork_;
  absl::InlinedVector<View, 2> buffers_;
  BufferRanges pages_;
  BufferRanges written_;
  // A device, and the bytes to keep free there.
  std::pair<int, uint64_t> room_ = {0, 0};
  // Guarded by the Lock.
  bool taken_ = false;
  bool overtakes_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_SPILL_PAGE_HOLD_H_
