#ifndef BERTH_MEMORY_SPILL_SPILLABLE_BUFFER_H_
#define BERTH_MEMORY_SPILL_SPILLABLE_BUFFER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "berth/internal/view.h"
#include "core/block.h"
#include "core/extent.h"
#include "memory/spill/file_backing.h"
#include "memory/spill/host_copy.h"
#include "memory/spill/location.h"
#include "memory/spill/pending_calls.h"
#include "memory/spill/spill_table.h"

namespace berth::internal {

// The storage of one kSpillable buffer: its device addresses and pages, its
// host copy, and the files that it was loaded from. It is also the buffer's
// entry in the SpillTable. Destroying it frees all of that, and so blocks.
class SpillableBuffer final : public Region, public SpillTable::Buffer {
 public:
  // Larger pages are mapped faster. A buffer has at least 16 pages, where the
  // driver allows, so that rounding it up to whole pages wastes little.
  static uint64_t PageBytesFor(uint64_t bytes, uint64_t smallest,
                               uint64_t largest);

  SpillableBuffer(std::unique_ptr<PageRange> range, uint64_t its_page_bytes);
  ~SpillableBuffer() override;

  // For the pool's worker thread.
  absl::Status Map(Extent range);
  void Unmap(Extent range);

  // Call once, before the buffer is shared. `its_block` owns the buffer.
  void Attach(Block& its_block);

  // The pages that `range` overlaps, and those that it covers. The padding
  // after the buffer's last byte counts as covered.
  Extent PagesAround(Extent range) const;
  Extent PagesWithin(Extent range) const;
  // The addresses of the buffer's bytes, which exclude that padding.
  Extent used() const {
    return Extent::Of(data(), block->origin().memory.size());
  }

  // Where the byte at the device address `address` is, in each kind of memory.
  // The result's `bytes` ignores where the page ends.
  Location OnDevice(uintptr_t address) const;
  Location InHostCopy(uintptr_t address, SpillTable::HostMemory memory) const;
  Location InBacking(uintptr_t address, SpillTable::Backing backing,
                     SpillTable::HostMemory memory) const;

  Block* block = nullptr;
  // For error messages.
  std::string tenant;
  std::string label;
  // The planner counts the unfinished requests on the buffer here.
  const std::shared_ptr<AccessCounts> accesses =
      std::make_shared<AccessCounts>();
  // Changed only by the device's spill worker.
  HostCopy host_copy;
  // Set, if at all, before SpillTable::MarkInFile.
  std::unique_ptr<const FileBacking> files;
  // The bytes that the pool counts for the buffer. Guarded by the pool's lock.
  uint64_t mapped_bytes = 0;

  // The remaining members are guarded by the SpillTable's lock.

  // Set while a checkpoint is being loaded. The load's copies write what the
  // files hold, so they leave pages clean, and skip the absent ones.
  bool loading = false;
  OrderedWaits ordered_waits;
  // The unanswered MakeResident and Spill requests.
  PendingCalls pending_residencies;
  PendingCalls pending_spills;
  // How many of those Spill requests wait for a Residency or a launch, and how
  // many wait for no Residency, so that new launches can wait for them.
  size_t blocked_spills = 0;
  size_t active_spills = 0;

 private:
  const std::unique_ptr<PageRange> range_;
  std::vector<bool> is_mapped_;
  // Blocks that own nothing, and tell the copy engine the kind of each memory.
  View device_block_;
  View pageable_block_;
  View pinned_block_;
};

}  // namespace berth::internal

#endif  // BERTH_MEMORY_SPILL_SPILLABLE_BUFFER_H_
