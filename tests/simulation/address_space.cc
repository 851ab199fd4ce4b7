#include "simulation/address_space.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "core/size.h"
#include "host/staging_buffers.h"

namespace berth::simulation {
namespace {

constexpr uint64_t kZoneBytes = internal::kGiB;

// An area this large is a staging buffer, which is not filled with kFreshPoison
// because that is slow and little of it is used.
constexpr uint64_t kLeastStagingBytes =
    8 * internal::StagingBuffers::kChunkBytes;

// Returns the start of one of three address zones: for small areas, aligned
// areas and staging buffers. All seeds reuse them, to keep page faults few.
std::byte* Zone(size_t zone) {
  static void* const start =
      mmap(nullptr, 4 * kZoneBytes, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  return reinterpret_cast<std::byte*>(
      internal::RoundUp(reinterpret_cast<uintptr_t>(start), kZoneBytes) +
      zone * kZoneBytes);
}

}  // namespace

Bytes AddressSpace::Reserve(int owner, uint64_t page_bytes, size_t pages,
                            uint64_t alignment) {
  size_t zone = alignment < internal::kMiB ? 0 : 1;
  if (page_bytes >= kLeastStagingBytes) zone = 2;
  const uint64_t offset = internal::RoundUp(used_bytes_[zone], alignment);
  used_bytes_[zone] = offset + page_bytes * pages;
  world_.Require(Zone(zone) != nullptr && used_bytes_[zone] <= kZoneBytes,
                 "the simulation is out of addresses");
  const Bytes area(Zone(zone) + offset, page_bytes * pages);
  areas_.emplace(area.data(),
                 Area{owner, page_bytes, std::vector<bool>(pages)});
  return area;
}

void AddressSpace::Release(Bytes area) {
  const std::vector<bool> mapped =
      std::move(areas_.extract(area.data()).mapped().mapped);
  world_.Require(std::count(mapped.begin(), mapped.end(), true) == 0,
                 "addresses were given back with pages still mapped");
}

Bytes AddressSpace::Allocate(int owner, uint64_t bytes) {
  const Bytes area = Reserve(owner, bytes, 1, 256);
  Map(area);
  return area;
}

void AddressSpace::Map(Bytes pages) {
  SetMapped(pages, true);
  if (pages.size() < kLeastStagingBytes)
    std::memset(pages.data(), static_cast<int>(kFreshPoison), pages.size());
}

void AddressSpace::Unmap(Bytes pages) { SetMapped(pages, false); }

int AddressSpace::OwnerOf(std::span<const std::byte> range) const {
  const auto above = areas_.upper_bound(range.data());
  world_.Require(above != areas_.begin(), "memory was used that nobody has");
  const auto& [start, area] = *std::prev(above);
  const uint64_t offset = range.data() - start;
  for (uint64_t page = offset / area.page_bytes;
       page * area.page_bytes < offset + range.size(); ++page) {
    world_.Require(page < area.mapped.size() && area.mapped[page],
                   "memory was used that is not mapped");
  }
  return area.owner;
}

uint64_t AddressSpace::mapped_bytes(int owner) const {
  const auto found = mapped_bytes_.find(owner);
  return found == mapped_bytes_.end() ? 0 : found->second;
}

size_t AddressSpace::driver_areas() const {
  return std::count_if(areas_.begin(), areas_.end(), [](const auto& entry) {
    return entry.second.owner != kPageable;
  });
}

void AddressSpace::SetMapped(Bytes pages, bool mapped) {
  auto& [start, area] = *std::prev(areas_.upper_bound(pages.data()));
  const uint64_t first = (pages.data() - start) / area.page_bytes;
  for (uint64_t i = 0; i < pages.size() / area.page_bytes; ++i) {
    world_.Require(area.mapped.at(first + i) != mapped,
                   "a page was mapped, or unmapped, twice");
    area.mapped[first + i] = mapped;
  }
  mapped_bytes_[area.owner] += mapped ? pages.size() : -pages.size();
}

}  // namespace berth::simulation
