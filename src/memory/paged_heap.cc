#include "memory/paged_heap.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/status/status.h"
#include "core/host_limits.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

// Larger pages need fewer mapping calls, but waste more memory.
constexpr uint64_t kLargestPageBytes = 8 * kMiB;
constexpr uint64_t kFewestPages = 2048;

// Address space reserved per byte of capacity, to allow for holes between
// buffers. Addresses are cheap, but a process has only 128 TiB of them.
constexpr uint64_t kAddressesPerByte = 8;

// How many bytes of address space to reserve per byte of a heap of `bytes`.
// Under `ulimit -v`, a quarter of the limit is left for threads, slabs and the
// application. Holes get up to 1/4 of the rest, as more heaps may follow.
absl::StatusOr<uint64_t> AddressesPerByte(const MemorySource& source,
                                          uint64_t bytes) {
  const std::optional<AddressLimit> limit = ReadAddressLimit();
  if (!limit || dynamic_cast<const ModelSource*>(&source) != nullptr)
    return kAddressesPerByte;
  const uint64_t spare = SaturatingSub(limit->left_bytes, limit->bytes / 4);
  if (bytes > spare) return absl::ResourceExhaustedError(limit->ToString());
  return std::clamp<uint64_t>(std::bit_floor(spare / 4 / bytes), 1,
                              kAddressesPerByte);
}

}  // namespace

class PagedHeap::PageGrowth final : public Growth {
 public:
  PageGrowth(PagedHeap& heap, Range range) : heap_(heap), range_(range) {
    const PageRun all = heap_.RunOf(range_);
    for (size_t page = all.first; page < all.first + all.count; ++page) {
      if (heap_.pages_[page].mapped) continue;
      if (runs_.empty() || runs_.back().first + runs_.back().count != page) {
        runs_.push_back({page, 0});
      }
      ++runs_.back().count;
      ++pages_;
    }
  }

  uint64_t new_bytes() const override { return pages_ << heap_.page_shift_; }

  absl::Status Run() override {
    PageRange& reservation = *heap_.reservation_;
    for (size_t i = 0; i < runs_.size(); ++i) {
      // CallBackend turns exceptions into errors, so a throw also rolls back.
      absl::Status status = CallBackend(
          [&] { return reservation.Map(runs_[i].first, runs_[i].count); });
      if (status.ok()) continue;
      while (i-- > 0) reservation.Unmap(runs_[i].first, runs_[i].count);
      return status;
    }
    return absl::OkStatus();
  }

  std::vector<std::span<std::byte>> NewMemory() const override {
    std::vector<std::span<std::byte>> memory;
    memory.reserve(runs_.size());
    for (const auto [first, count] : runs_) {
      memory.emplace_back(
          heap_.reservation_->data() + (first << heap_.page_shift_),
          count << heap_.page_shift_);
    }
    return memory;
  }

  Range Commit() override {
    for (Page& page : heap_.PagesOf(range_)) page.mapped = true;
    const PageRun all = heap_.RunOf(range_);
    heap_.mapped_end_ = std::max(heap_.mapped_end_, all.first + all.count);
    heap_.mapped_ += pages_;
    return range_;
  }

  void Abort() override { heap_.Free(range_); }

 private:
  PagedHeap& heap_;
  const Range range_;
  std::vector<PageRun> runs_;
  uint64_t pages_ = 0;
};

absl::StatusOr<std::unique_ptr<Heap>> PagedHeap::Create(MemorySource& source,
                                                        uint64_t capacity) {
  const uint64_t page_bytes = std::max(
      source.granule(),
      std::min(std::bit_floor(capacity / kFewestPages), kLargestPageBytes));
  const uint64_t pages = std::max<uint64_t>(capacity / page_bytes, 1);
  BERTH_ASSIGN_OR_RETURN(uint64_t factor,
                         AddressesPerByte(source, pages * page_bytes));
  for (;; factor /= 2) {
    auto reservation = source.Reserve(page_bytes, pages * factor);
    if (reservation.ok()) {
      return std::make_unique<PagedHeap>(*std::move(reservation), page_bytes);
    }
    if (factor == 1) return reservation.status();
  }
}

PagedHeap::PagedHeap(std::unique_ptr<PageRange> reservation,
                     uint64_t page_bytes)
    : reservation_(std::move(reservation)),
      page_shift_(std::countr_zero(page_bytes)),
      pages_(reservation_->bytes() / page_bytes) {
  ranges_.AddRegion(reinterpret_cast<uintptr_t>(reservation_->data()),
                    reservation_->bytes());
}

PagedHeap::~PagedHeap() {
  for (size_t page = 0; page < mapped_end_; ++page) {
    if (pages_[page].mapped) reservation_->Unmap(page, 1);
  }
}

uint64_t PagedHeap::LargestFreeRange() const {
  const auto base = reinterpret_cast<uintptr_t>(reservation_->data());
  return ranges_.LargestFree([&](uint64_t address, uint64_t bytes) {
    const uint64_t end =
        std::min<uint64_t>(address - base + bytes, mapped_end_ << page_shift_);
    uint64_t longest = 0;
    uint64_t run = 0;
    for (uint64_t at = address - base; at < end;) {
      const uint64_t next = std::min(end, RoundUp(at + 1, unit_bytes()));
      run = pages_[at >> page_shift_].mapped ? run + (next - at) : 0;
      longest = std::max(longest, run);
      at = next;
    }
    return longest;
  });
}

bool PagedHeap::Contains(uint64_t address) const {
  const uint64_t page =
      (address - reinterpret_cast<uintptr_t>(reservation_->data())) >>
      page_shift_;
  return page < mapped_end_ && pages_[page].mapped;
}

std::optional<Heap::Range> PagedHeap::TryAllocate(uint64_t bytes,
                                                  uint64_t alignment) {
  const std::optional<Range> range = ranges_.Allocate(bytes, alignment);
  if (!range) return std::nullopt;
  const std::span<Page> pages = PagesOf(*range);
  if (!std::all_of(pages.begin(), pages.end(),
                   [](const Page& page) { return page.mapped; })) {
    ranges_.Free(range->id);
    return std::nullopt;
  }
  Use(*range);
  return range;
}

std::unique_ptr<Heap::Growth> PagedHeap::Grow(uint64_t bytes,
                                              uint64_t alignment,
                                              uint64_t room) {
  std::optional<Range> range = Place(bytes, alignment, room);
  // Starting on a page boundary can take one page less.
  if (!range) range = Place(bytes, std::max(alignment, unit_bytes()), room);
  if (!range) return nullptr;
  Use(*range);
  return std::make_unique<PageGrowth>(*this, *range);
}

uint64_t PagedHeap::RoomToGrow(uint64_t bytes, uint64_t alignment) {
  uint64_t room = RoundUp(bytes, unit_bytes());
  if (const std::optional<Range> range = ranges_.Allocate(bytes, alignment)) {
    room = std::min(room, UnusedBytesUnder(*range));
    ranges_.Free(range->id);
  }
  return room;
}

void PagedHeap::Free(const Range& range) {
  for (Page& page : PagesOf(range)) {
    if (--page.users == 0 && page.mapped) ++idle_;
  }
  ranges_.Free(range.id);
}

// Evicts the highest pages first, because best fit reuses those last.
Task PagedHeap::Evict(uint64_t bytes) {
  std::vector<PageRun> runs;
  for (size_t index = mapped_end_; index-- > 0 && idle_ != 0 && bytes != 0;) {
    Page& page = pages_[index];
    if (!page.mapped || page.users != 0) continue;
    page.mapped = false;
    --mapped_;
    --idle_;
    bytes = SaturatingSub(bytes, unit_bytes());
    if (runs.empty() || runs.back().first != index + 1) runs.emplace_back();
    runs.back() = {index, runs.back().count + 1};
  }
  while (mapped_end_ != 0 && !pages_[mapped_end_ - 1].mapped) --mapped_end_;
  return [reservation = reservation_.get(), runs = std::move(runs)] {
    for (const PageRun& run : runs) reservation->Unmap(run.first, run.count);
  };
}

PagedHeap::PageRun PagedHeap::RunOf(const Range& range) const {
  const uint64_t offset =
      range.address - reinterpret_cast<uintptr_t>(reservation_->data());
  const size_t first = offset >> page_shift_;
  return {first, ((offset + range.bytes - 1) >> page_shift_) + 1 - first};
}

std::span<PagedHeap::Page> PagedHeap::PagesOf(const Range& range) {
  const PageRun run = RunOf(range);
  return std::span(pages_).subspan(run.first, run.count);
}

std::optional<Heap::Range> PagedHeap::Place(uint64_t bytes, uint64_t alignment,
                                            uint64_t room) {
  const std::optional<Range> range = ranges_.Allocate(bytes, alignment);
  if (!range) return std::nullopt;
  if (UnusedBytesUnder(*range) <= room) return range;
  ranges_.Free(range->id);
  return std::nullopt;
}

uint64_t PagedHeap::UnusedBytesUnder(const Range& range) {
  const auto unused = static_cast<uint64_t>(
      std::ranges::count(PagesOf(range), uint32_t{0}, &Page::users));
  return unused << page_shift_;
}

void PagedHeap::Use(const Range& range) {
  for (Page& page : PagesOf(range)) {
    if (page.users++ == 0 && page.mapped) --idle_;
  }
}

}  // namespace berth::internal
