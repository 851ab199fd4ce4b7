#include "memory/pool.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/errors.h"
#include "core/profile_range.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "memory/paged_heap.h"
#include "memory/slab_heap.h"

namespace berth::internal {
namespace {

// The size of a dedicated region for `spec`, including alignment padding.
uint64_t OwnRegionBytes(const AllocationSpec& spec, uint64_t granule) {
  if (spec.kind == AllocationKind::kShareable)
    return RoundUp(spec.bytes, granule);
  return RoundUp(
      spec.bytes + SaturatingSub(spec.alignment, RangeAllocator::kQuantum),
      granule);
}

}  // namespace

void Pool::Job::Run() {
  const ProfileRange range(spec_ ? "grow pool" : "tend pool", new_bytes_);
  // A failed release leaks the memory, but must not fail an unrelated request.
  for (Task& release : releases_) {
    CallBackend([&] {
      release();
      return absl::OkStatus();
    }).IgnoreError();
  }
  releases_.clear();
  if (spec_ ? !spec_->booking : new_bytes_ != 0) {
    status_ = Annotate(
        CallBackend([this] { return Acquire(); }),
        absl::StrFormat("cannot get %d bytes from the driver", new_bytes_));
  }
  driver_free_bytes_ = CallBackend([this] { return source_->FreeBytes(); });
}

void Pool::Job::RecordNewMemory(TenantHistory& history) const {
  const auto record = [&](std::span<std::byte> memory) {
    source_->new_memory_is_zero() ? history.SetZero(memory)
                                  : history.SetUnknown(memory);
  };
  if (own_region_ != nullptr)
    record({own_region_->data(), own_region_->bytes()});
  if (growth_ != nullptr && status_.ok())
    std::ranges::for_each(growth_->NewMemory(), record);
}

absl::Status Pool::Job::Acquire() {
  // Check free memory first: a failing allocation could briefly take all of it.
  BERTH_ASSIGN_OR_RETURN(const uint64_t free_bytes, source_->FreeBytes());
  if (new_bytes_ > SaturatingSub(free_bytes, headroom_bytes_)) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "it has %d to spare", SaturatingSub(free_bytes, headroom_bytes_)));
  }
  if (growth_ != nullptr) return growth_->Run();
  if (buffer_ != nullptr) return buffer_->Map(pages_);
  if (spec_->kind == AllocationKind::kSpillable) return CreateSpillable();
  BERTH_ASSIGN_OR_RETURN(own_region_, spec_->kind == AllocationKind::kShareable
                                          ? source_->AllocateShareable(
                                                new_bytes_, spec_->alignment)
                                          : source_->AllocateSlab(new_bytes_));
  return absl::OkStatus();
}

absl::Status Pool::Job::CreateSpillable() {
  BERTH_ASSIGN_OR_RETURN(
      std::unique_ptr<PageRange> range,
      source_->ReserveSpillable(
          page_bytes_, RoundUp(spec_->bytes, page_bytes_) / page_bytes_,
          spec_->alignment));
  auto buffer =
      std::make_unique<SpillableBuffer>(std::move(range), page_bytes_);
  if (new_bytes_ != 0) BERTH_RETURN_IF_ERROR(buffer->Map(buffer->pages));
  own_region_ = std::move(buffer);
  return absl::OkStatus();
}

absl::StatusOr<Pool> Pool::Create(
    std::vector<std::shared_ptr<MemorySource>> sources, uint64_t capacity,
    uint64_t headroom) {
  const uint64_t granule = sources.front()->granule();
  if (capacity < granule || capacity > kMaxCapacity) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a size of %d bytes is not between one page (%s) and %s", capacity,
        FormatSize(granule), FormatSize(kMaxCapacity)));
  }
  if (headroom > capacity - granule) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a headroom of %d bytes leaves no page of its %d", headroom, capacity));
  }
  capacity -= headroom;
  Pool pool;
  pool.sources_ = std::move(sources);
  for (const std::shared_ptr<MemorySource>& source : pool.sources_) {
    absl::Status& reserved = pool.reservations_.emplace_back();
    std::unique_ptr<Heap>& heap = pool.heaps_.emplace_back();
    if (source->has_virtual_memory()) {
      auto paged = PagedHeap::Create(*source, capacity);
      reserved = paged.status();
      if (absl::IsDataLoss(reserved)) return reserved;
      if (paged.ok()) heap = *std::move(paged);
    }
    if (heap == nullptr) heap = std::make_unique<SlabHeap>(source, capacity);
  }
  pool.unit_bytes_ = pool.heaps_.front()->unit_bytes();
  pool.stats_.capacity_bytes = pool.capacity_bytes_ =
      RoundDown(capacity, pool.unit_bytes_);
  BERTH_ASSIGN_OR_RETURN(pool.ceiling_bytes_,
                         pool.sources_.front()->FreeBytes());
  pool.shared_ = pool.ceiling_bytes_ != MemorySource::kUnlimited;
  pool.headroom_bytes_ = headroom;
  pool.ceiling_bytes_ = SaturatingSub(pool.ceiling_bytes_, headroom);
  return pool;
}

absl::Status Pool::Prefill(uint64_t bytes) {
  if (bytes > limit_bytes()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("cannot prefill %d bytes where there is room for %d",
                        bytes, limit_bytes()));
  }
  for (const std::unique_ptr<Heap>& heap : heaps_) {
    // Grow in small steps, because a slab serves only requests near its size.
    constexpr uint64_t kStepBytes = 32 * kMiB;
    std::vector<Heap::Range> ranges;
    absl::Status status;
    while (status.ok() && heap->reserved_bytes() < bytes / heaps_.size()) {
      const uint64_t step =
          std::min(kStepBytes, bytes / heaps_.size() - heap->reserved_bytes());
      const std::unique_ptr<Heap::Growth> growth =
          heap->Grow(step, RangeAllocator::kQuantum,
                     SaturatingSub(limit_bytes(), ReservedBytes()));
      if (growth == nullptr) break;
      if ((status = growth->Run()).ok()) {
        ranges.push_back(growth->Commit());
      } else {
        growth->Abort();
      }
    }
    for (const Heap::Range& range : ranges) heap->Free(range);
    CountReserved();
    BERTH_RETURN_IF_ERROR(
        Annotate(status, absl::StrFormat("cannot prefill %d bytes", bytes)));
  }
  return absl::OkStatus();
}

std::optional<Lease> Pool::TryAllocate(const AllocationSpec& spec) {
  if (spec.booking) return std::nullopt;
  if (spec.bytes == 0) return Grant(spec, {});
  if (spec.kind != AllocationKind::kPooled) return std::nullopt;
  const std::optional<Heap::Range> range =
      heaps_[spec.source]->TryAllocate(spec.bytes, spec.alignment);
  if (!range) return std::nullopt;
  return Grant(spec, *range);
}

void Pool::Free(Lease lease) {
  if (lease.booking) {
    stats_.booked_bytes -= lease.requested_bytes;
    return;
  }
  Lower(stats_.requested_bytes, lease.requested_bytes);
  Lower(stats_.allocated_bytes, lease.bytes);
  Lower(stats_.buffers, 1);
  if (lease.own_region != nullptr) {
    own_region_bytes_ -= lease.bytes;
    retired_bytes_ += lease.bytes;
    if (SpillableBuffer* const buffer = lease.spillable()) {
      retired_bytes_ += buffer->mapped_bytes;
      CountMapped(*buffer, -static_cast<int64_t>(buffer->mapped_bytes));
    }
    own_regions_.erase(reinterpret_cast<uintptr_t>(lease.own_region->data()));
    retired_.push_back(std::move(lease.own_region));
    CountReserved();
  } else if (lease.bytes != 0) {
    heaps_[lease.source]->Free(
        {reinterpret_cast<uintptr_t>(lease.data), lease.bytes, lease.id});
  }
}

std::optional<Pool::Job> Pool::PlanAllocation(const AllocationSpec& spec) {
  if (!CouldEverFit(spec)) return std::nullopt;
  const uint64_t room = Room();
  if (spec.booking) return PlanBooking(spec, room);
  std::unique_ptr<Heap::Growth> growth;
  uint64_t new_bytes = 0;
  if (spec.kind == AllocationKind::kPooled) {
    growth = heaps_[spec.source]->Grow(spec.bytes, spec.alignment, room);
    if (growth == nullptr) return std::nullopt;
    new_bytes = growth->new_bytes();
  } else {
    new_bytes = NewRegionBytes(spec);
    if (new_bytes > room) return std::nullopt;
  }

  Job job = PlanAcquisition(spec.source, new_bytes);
  job.spec_ = spec;
  job.growth_ = std::move(growth);
  if (spec.kind == AllocationKind::kSpillable)
    job.page_bytes_ = PageBytesFor(spec);
  return job;
}

std::optional<Pool::Job> Pool::PlanMapping(SpillableBuffer& buffer,
                                           Extent pages) {
  if (pages.bytes() > Room()) return std::nullopt;
  Job job = PlanAcquisition(/*source=*/0, pages.bytes());
  job.buffer_ = &buffer;
  job.pages_ = pages;
  return job;
}

Pool::Job Pool::PlanUnmapping(SpillableBuffer& buffer, Extent pages) {
  Job job = PlanUpkeep();
  job.releases_.emplace_back([&buffer, pages] { buffer.Unmap(pages); });
  job.buffer_ = &buffer;
  job.pages_ = pages;
  return job;
}

std::optional<uint64_t> Pool::RoomToSpillFor(const AllocationSpec& spec) {
  if (spillable_bytes_ == 0 || spec.is_whole() || !CouldEverFit(spec))
    return std::nullopt;
  uint64_t needed = spec.min_free_bytes;
  if (spec.booking || spec.bytes == 0) {
    needed += spec.bytes;
  } else if (spec.kind == AllocationKind::kPooled) {
    // Only a pool with a PagedHeap has spillable pages.
    needed += static_cast<PagedHeap&>(*heaps_[spec.source])
                  .RoomToGrow(spec.bytes, spec.alignment);
  } else {
    needed += NewRegionBytes(spec);
  }
  return needed > Room() ? std::optional(needed) : std::nullopt;
}

Pool::Job Pool::PlanAcquisition(size_t source, uint64_t new_bytes) {
  Job job = PlanUpkeep();
  job.source_ = sources_[source].get();
  job.new_bytes_ = new_bytes;
  job.headroom_bytes_ = headroom_bytes_;
  Evict(SaturatingSub(ReservedBytes() + new_bytes, limit_bytes()), job);
  return job;
}

std::optional<Pool::Job> Pool::PlanBooking(AllocationSpec spec, uint64_t room) {
  if (spec.is_whole()) {
    if (stats_.buffers.current != 0 || stats_.booked_bytes != 0)
      return std::nullopt;
    spec.bytes = capacity_bytes();
  } else if (spec.bytes > room) {
    return std::nullopt;
  }
  stats_.booked_bytes += spec.bytes;
  Job job = PlanTrim();
  job.spec_ = spec;
  return job;
}

Pool::Job Pool::PlanTrim() {
  Job job = PlanUpkeep();
  Evict(IdleBytes(), job);
  return job;
}

Pool::Job Pool::PlanUpkeep() {
  Job job;
  job.source_ = sources_.front().get();
  if (needs_upkeep()) {
    job.releases_.emplace_back(
        [regions = std::exchange(retired_, {})]() mutable { regions.clear(); });
    retired_bytes_ = 0;
  }
  return job;
}

absl::StatusOr<Lease> Pool::Finish(Job job) {
  Lease lease;
  if (job.spec_ && job.spec_->booking) {
    lease = {.requested_bytes = job.spec_->bytes, .booking = true};
  } else if (job.growth_ != nullptr && !job.status_.ok()) {
    job.growth_->Abort();
  } else if (job.growth_ != nullptr) {
    lease = Grant(*job.spec_, job.growth_->Commit());
  } else if (job.own_region_ != nullptr) {
    const auto start = reinterpret_cast<uintptr_t>(job.own_region_->data());
    lease.data = job.own_region_->data() +
                 (RoundUp(start, job.spec_->alignment) - start);
    lease.requested_bytes = job.spec_->bytes;
    lease.bytes = job.page_bytes_ == 0 ? job.new_bytes_ : 0;
    lease.own_region = std::move(job.own_region_);
    own_region_bytes_ += lease.bytes;
    own_regions_.emplace(start, lease.own_region->bytes());
    Count(lease);
    if (SpillableBuffer* const buffer = lease.spillable())
      CountMapped(*buffer, static_cast<int64_t>(job.new_bytes_));
  } else if (job.buffer_ != nullptr && job.status_.ok()) {
    const auto bytes = static_cast<int64_t>(job.pages_.bytes());
    CountMapped(*job.buffer_, job.new_bytes_ == 0 ? -bytes : bytes);
  }
  CountReserved();
  if (shared_ && job.driver_free_bytes_.ok()) {
    ceiling_bytes_ = SaturatingSub(
        *job.driver_free_bytes_ + ReservedBytes() + retired_bytes_,
        headroom_bytes_);
  }
  BERTH_RETURN_IF_ERROR(job.status_);
  // Report a failed FreeBytes (a lost context) only if nothing else was done.
  if (!job.spec_ && job.buffer_ == nullptr)
    BERTH_RETURN_IF_ERROR(job.driver_free_bytes_.status());
  return lease;
}

absl::Status Pool::Refuse(const AllocationSpec& spec) {
  if (spec.kind == AllocationKind::kSpillable && !supports_spilling())
    return absl::UnimplementedError("it has no virtual memory to spill with");
  ++stats_.refusals;
  if (!spec.booking && spec.bytes > sources_[spec.source]->max_slab_bytes())
    return absl::ResourceExhaustedError("it has " + DescribeSize());
  const uint64_t free =
      SaturatingSub(limit_bytes(), stats_.allocated_bytes.current);
  std::string why =
      absl::StrFormat("%d of %d bytes are free", free, capacity_bytes());
  if (limit_bytes() < capacity_bytes()) {
    absl::StrAppendFormat(
        &why, ", with %d %s", capacity_bytes() - limit_bytes(),
        limited_by_driver() ? "in use outside this service" : "reserved");
  }
  if (spec.min_free_bytes != 0) {
    absl::StrAppendFormat(&why, ", and %d must stay so", spec.min_free_bytes);
  } else if (free >= spec.bytes) {
    absl::StrAppendFormat(&why, ", but only %d in whole pages", Room());
  }
  return absl::ResourceExhaustedError(why);
}

bool Pool::CouldEverFit(const AllocationSpec& spec) const {
  if (spec.bytes == 0 || spec.is_whole()) return true;
  if (spec.kind == AllocationKind::kSpillable)
    return supports_spilling() && spec.bytes <= kMaxCapacity;
  if (spec.bytes > capacity_bytes()) return false;
  if (spec.booking) return true;
  const MemorySource& source = *sources_[spec.source];
  if (spec.kind == AllocationKind::kPooled && source.has_virtual_memory() &&
      reservation_status(spec.source).ok()) {
    return spec.alignment <=
           std::max(capacity_bytes(), MemorySource::kBaseAlignment);
  }
  return OwnRegionBytes(spec, source.granule()) <=
         std::min(capacity_bytes(), source.max_slab_bytes());
}

std::string Pool::DescribeSize() const {
  const uint64_t largest = sources_.front()->max_slab_bytes();
  std::string text = absl::StrFormat("%d bytes in all", capacity_bytes());
  if (largest < capacity_bytes()) {
    absl::StrAppendFormat(
        &text, ", and its driver allows at most %d in one allocation", largest);
  }
  return text;
}

uint64_t Pool::BytesTakenBy(const AllocationSpec& spec) const {
  if (spec.is_whole()) return capacity_bytes();
  if (spec.booking || spec.bytes == 0) return spec.bytes;
  if (spec.kind == AllocationKind::kSpillable)
    return RoundUp(spec.bytes, PageBytesFor(spec));
  if (spec.kind != AllocationKind::kPooled)
    return OwnRegionBytes(spec, sources_[spec.source]->granule());
  // Alignment gaps stay mapped, and so count, except for whole pages in them.
  return RoundUp(spec.bytes,
                 std::min(spec.alignment, heaps_[spec.source]->unit_bytes()));
}

uint64_t Pool::LargestFreeRange() const {
  uint64_t largest = 0;
  for (const auto& heap : heaps_)
    largest = std::max(largest, heap->LargestFreeRange());
  return largest;
}

bool Pool::Contains(uint64_t address) const {
  if (const auto above = own_regions_.upper_bound(address);
      above != own_regions_.begin()) {
    const auto [start, bytes] = *std::prev(above);
    if (address - start < bytes) return true;
  }
  return std::any_of(heaps_.begin(), heaps_.end(),
                     [&](const auto& heap) { return heap->Contains(address); });
}

uint64_t Pool::LimitFor(uint64_t booked_bytes, uint64_t ceiling_bytes) const {
  return RoundDown(std::min(capacity_bytes() - booked_bytes, ceiling_bytes),
                   unit_bytes_);
}

uint64_t Pool::PageBytesFor(const AllocationSpec& spillable) const {
  return SpillableBuffer::PageBytesFor(
      spillable.bytes, sources_.front()->granule(), unit_bytes_);
}

// A spillable buffer that is larger than the pool starts with no page mapped.
uint64_t Pool::NewRegionBytes(const AllocationSpec& spec) const {
  const uint64_t bytes = BytesTakenBy(spec);
  return bytes <= capacity_bytes() ? bytes : 0;
}

void Pool::CountMapped(SpillableBuffer& buffer, int64_t bytes) {
  buffer.mapped_bytes += bytes;
  spillable_bytes_ += bytes;
  Set(stats_.allocated_bytes, stats_.allocated_bytes.current + bytes);
}

uint64_t Pool::ReservedBytes() const {
  uint64_t bytes = own_region_bytes_ + spillable_bytes_;
  for (const auto& heap : heaps_) bytes += heap->reserved_bytes();
  return bytes;
}

uint64_t Pool::IdleBytes() const {
  uint64_t bytes = 0;
  for (const auto& heap : heaps_) bytes += heap->idle_bytes();
  return bytes;
}

void Pool::Evict(uint64_t bytes, Job& job) {
  for (const std::unique_ptr<Heap>& heap : heaps_) {
    if (bytes == 0 || heap->idle_bytes() == 0) continue;
    const uint64_t before = heap->reserved_bytes();
    job.releases_.push_back(heap->Evict(bytes));
    bytes = SaturatingSub(bytes, before - heap->reserved_bytes());
  }
  CountReserved();
}

Lease Pool::Grant(const AllocationSpec& spec, const Heap::Range& range) {
  Lease lease{.data = reinterpret_cast<std::byte*>(range.address),
              .requested_bytes = spec.bytes,
              .bytes = range.bytes,
              .source = spec.source,
              .id = range.id};
  Count(lease);
  return lease;
}

void Pool::Count(const Lease& lease) {
  Raise(stats_.requested_bytes, lease.requested_bytes);
  Raise(stats_.allocated_bytes, lease.bytes);
  Raise(stats_.buffers, 1);
}

void Pool::CountReserved() {
  uint64_t segments = own_regions_.size();
  for (const auto& heap : heaps_) segments += heap->segments();
  Set(stats_.segments, segments);
  Set(stats_.reserved_bytes, ReservedBytes());
}

}  // namespace berth::internal
