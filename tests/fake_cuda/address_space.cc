#include "fake_cuda/address_space.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>

#include "fake_cuda/state.h"

namespace fake_cuda::internal {
namespace {

// More than a process can address, yet small enough that sums do not wrap.
constexpr uint64_t kMaxBytes = uint64_t{1} << 56;
constexpr uint64_t kMaxPoisonBytes = uint64_t{64} << 20;

uint64_t RoundUp(uint64_t value, uint64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace

std::unique_ptr<Mmap> Mmap::Reserve(uint64_t bytes, uint64_t alignment) {
  if (bytes >= kMaxBytes || alignment >= kMaxBytes) return nullptr;
  const uint64_t kept = RoundUp(bytes, kPageBytes);
  void* memory = mmap(nullptr, kept + alignment, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  const uint64_t start = RoundUp(AddressOf(memory), alignment);
  const uint64_t head = start - AddressOf(memory);
  if (head > 0) munmap(memory, head);
  munmap(PointerTo(start + kept), alignment - head);
  return std::make_unique<Mmap>(start, bytes);
}

std::unique_ptr<Mmap> Mmap::Allocate(uint64_t bytes, bool shared) {
  const int sharing = shared ? MAP_SHARED : MAP_PRIVATE;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  // Otherwise touching one byte could commit two megabytes.
  madvise(memory, bytes, MADV_NOHUGEPAGE);
  return std::make_unique<Mmap>(AddressOf(memory), bytes);
}

Mmap::~Mmap() { munmap(PointerTo(address_), bytes_); }

std::shared_ptr<Pages> Pages::Create(State& state, int gpu, uint64_t bytes,
                                     int numa_node) {
  const bool on_host = gpu == kHost;
  if (!on_host && bytes > FreeBytes(state, gpu)) return nullptr;
  std::unique_ptr<Mmap> memory = Mmap::Allocate(bytes, /*shared=*/on_host);
  if (memory == nullptr) return nullptr;
  if (state.config.poison_new_memory) {
    std::memset(PointerTo(memory->address()), kPoison,
                std::min(bytes, kMaxPoisonBytes));
  }
  return Adopt(state, gpu, std::move(memory), numa_node);
}

std::shared_ptr<Pages> Pages::Adopt(State& state, int gpu,
                                    std::unique_ptr<Mmap> memory,
                                    int numa_node) {
  uint64_t& account =
      gpu == kHost ? state.host_bytes : state.gpus[gpu].used_bytes;
  return std::make_shared<Pages>(std::move(memory), account, gpu, numa_node);
}

Pages::Pages(std::unique_ptr<Mmap> memory, uint64_t& account, int gpu,
             int numa_node)
    : memory_(std::move(memory)),
      account_(account),
      gpu_(gpu),
      numa_node_(numa_node) {
  account_ += bytes();
}

Pages::~Pages() {
  account_ -= bytes();
  if (file_ >= 0) close(file_);
}

CUmemAccess_flags MemoryRegion::GrantTo(int gpu) const {
  const auto found = grants.find(gpu);
  return found == grants.end() ? CU_MEM_ACCESS_FLAGS_PROT_NONE : found->second;
}

uint64_t FreeBytes(const State& state, int gpu) {
  const Gpu& card = state.gpus[gpu];
  const uint64_t left =
      card.total_bytes - std::min(card.total_bytes, card.used_bytes);
  return left - std::min(left, card.outside_bytes);
}

CUmemGenericAllocationHandle AddAllocation(State& state,
                                           std::shared_ptr<Pages> pages,
                                           bool exportable) {
  const CUmemGenericAllocationHandle handle = NewId();
  state.handles[handle] = std::make_shared<Allocation>(
      Allocation{handle, std::move(pages), exportable});
  return handle;
}

void AddRegion(State& state, MemoryRegion region) {
  const uint64_t address = region.address;
  state.regions[address] = std::make_shared<MemoryRegion>(std::move(region));
}

std::shared_ptr<MemoryRegion> FindRegion(const State& state, uint64_t address) {
  const auto next = state.regions.upper_bound(address);
  if (next == state.regions.begin()) return nullptr;
  const std::shared_ptr<MemoryRegion>& region = std::prev(next)->second;
  return address < region->end() ? region : nullptr;
}

const Mmap* FindReservation(const State& state, uint64_t address) {
  const auto next = state.reservations.upper_bound(address);
  if (next == state.reservations.begin()) return nullptr;
  const Mmap* range = std::prev(next)->second.get();
  return address - range->address() < range->bytes() ? range : nullptr;
}

const MemoryRegion* FindOverlap(const State& state, uint64_t address,
                                uint64_t bytes) {
  if (const auto region = FindRegion(state, address)) return region.get();
  const auto next = state.regions.upper_bound(address);
  if (next == state.regions.end()) return nullptr;
  return next->first - address < bytes ? next->second.get() : nullptr;
}

void RemoveRegions(State& state,
                   const std::vector<std::shared_ptr<MemoryRegion>>& regions) {
  for (const auto& region : regions) {
    region->removed = true;
    state.regions.erase(region->address);
  }
  for (const auto& region : regions) {
    Await(state.changed, [&] { return region->users == 0; });
  }
}

}  // namespace fake_cuda::internal
