#include "memory/slab_heap.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

// Pinning a slab of this size stalls other copies for about a millisecond.
constexpr uint64_t kSlabBytes = 32 * kMiB;
constexpr uint64_t kFewestSlabs = 8;

// A request never takes an unused slab more than this many times its size.
// Otherwise one small buffer could keep gigabytes from being evicted.
constexpr uint64_t kTooLargeFactor = 2;

}  // namespace

class SlabHeap::SlabGrowth final : public Growth {
 public:
  SlabGrowth(SlabHeap& heap, uint64_t slab_bytes, uint64_t bytes,
             uint64_t alignment)
      : heap_(heap),
        slab_bytes_(slab_bytes),
        bytes_(bytes),
        alignment_(alignment) {}

  uint64_t new_bytes() const override { return slab_bytes_; }

  absl::Status Run() override {
    BERTH_ASSIGN_OR_RETURN(region_, heap_.source_->AllocateSlab(slab_bytes_));
    return absl::OkStatus();
  }

  std::vector<std::span<std::byte>> NewMemory() const override {
    return {{region_->data(), region_->bytes()}};
  }

  Range Commit() override {
    heap_.Add(std::move(region_));
    const std::optional<Range> range =
        heap_.ranges_.Allocate(bytes_, alignment_);
    BERTH_CHECK(range.has_value());
    heap_.Use(heap_.SlabOf(*range));
    return *range;
  }

  void Abort() override {}

 private:
  SlabHeap& heap_;
  const uint64_t slab_bytes_;
  const uint64_t bytes_;
  const uint64_t alignment_;
  std::unique_ptr<Region> region_;
};

SlabHeap::SlabHeap(std::shared_ptr<MemorySource> source, uint64_t capacity)
    : source_(std::move(source)),
      slab_bytes_(std::min(kSlabBytes, capacity / kFewestSlabs)) {}

uint64_t SlabHeap::LargestFreeRange() const {
  return ranges_.LargestFree(
      [](uint64_t /*address*/, uint64_t bytes) { return bytes; });
}

bool SlabHeap::Contains(uint64_t address) const {
  const auto above = slabs_.upper_bound(address);
  if (above == slabs_.begin()) return false;
  const auto& [start, slab] = *std::prev(above);
  return address - start < slab.region->bytes();
}

std::optional<Heap::Range> SlabHeap::TryAllocate(uint64_t bytes,
                                                 uint64_t alignment) {
  const std::optional<Range> range = ranges_.Allocate(bytes, alignment);
  if (!range) return std::nullopt;
  Slab& slab = SlabOf(*range);
  if (slab.users == 0 &&
      slab.region->bytes() >
          kTooLargeFactor * std::max({bytes, slab_bytes_, unit_bytes()})) {
    ranges_.Free(range->id);
    return std::nullopt;
  }
  Use(slab);
  return range;
}

std::unique_ptr<Heap::Growth> SlabHeap::Grow(uint64_t bytes, uint64_t alignment,
                                             uint64_t room) {
  const uint64_t needed = RoundUp(bytes, RangeAllocator::kQuantum) +
                          SaturatingSub(alignment, RangeAllocator::kQuantum);
  // Sizes tend to repeat, so make the slab a multiple of this request's size.
  const uint64_t copies = std::max<uint64_t>(slab_bytes_ / needed, 1);
  const uint64_t slab_bytes =
      std::min({RoundUp(copies * needed, unit_bytes()),
                RoundDown(room, unit_bytes()), source_->max_slab_bytes()});
  if (slab_bytes < needed) return nullptr;
  return std::make_unique<SlabGrowth>(*this, slab_bytes, bytes, alignment);
}

void SlabHeap::Free(const Range& range) {
  Slab& slab = SlabOf(range);
  if (--slab.users == 0) idle_bytes_ += slab.region->bytes();
  ranges_.Free(range.id);
}

Task SlabHeap::Evict(uint64_t bytes) {
  std::vector<std::unique_ptr<Region>> regions;
  for (auto it = slabs_.begin();
       it != slabs_.end() && idle_bytes_ != 0 && bytes != 0;) {
    Slab& slab = it->second;
    if (slab.users != 0) {
      ++it;
      continue;
    }
    ranges_.RemoveRegion(slab.id);
    reserved_bytes_ -= slab.region->bytes();
    idle_bytes_ -= slab.region->bytes();
    bytes = SaturatingSub(bytes, slab.region->bytes());
    regions.push_back(std::move(slab.region));
    it = slabs_.erase(it);
  }
  return [regions = std::move(regions)]() mutable { regions.clear(); };
}

void SlabHeap::Add(std::unique_ptr<Region> region) {
  const auto address = reinterpret_cast<uintptr_t>(region->data());
  reserved_bytes_ += region->bytes();
  idle_bytes_ += region->bytes();
  const RangeAllocator::Id id = ranges_.AddRegion(address, region->bytes());
  slabs_.emplace(address, Slab{std::move(region), id});
}

SlabHeap::Slab& SlabHeap::SlabOf(const Range& range) {
  return std::prev(slabs_.upper_bound(range.address))->second;
}

void SlabHeap::Use(Slab& slab) {
  if (slab.users++ == 0) idle_bytes_ -= slab.region->bytes();
}

}  // namespace berth::internal
