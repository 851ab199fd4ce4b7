#include "fake_cuda/memory_accessor.h"

#include <algorithm>
#include <utility>

#include "fake_cuda/state.h"

namespace fake_cuda::internal {
namespace {

bool MayAccessRegistration(const State& state, const MemoryRegion& region,
                           int gpu, Engine engine, AccessMode access) {
  const auto has = [&](unsigned int flag) {
    return (region.register_flags & flag) != 0;
  };
  if (region.context != gpu && !has(CU_MEMHOSTREGISTER_PORTABLE)) return false;
  if (access == AccessMode::kWrite && has(CU_MEMHOSTREGISTER_READ_ONLY)) {
    return false;
  }
  if (engine == Engine::kCopy) return true;
  return state.config.host_pointer_for_registered &&
         (engine == Engine::kBatch || has(CU_MEMHOSTREGISTER_DEVICEMAP));
}

bool MayAccess(const State& state, const MemoryRegion& region, int gpu,
               Engine engine, AccessMode access) {
  switch (region.kind) {
    case MemoryRegion::Kind::kDeviceAllocation:
      // Without peer access, the driver routes a copy through the host.
      return engine != Engine::kKernel || region.location() == gpu ||
             state.gpus[gpu].enabled_peers.contains(region.location());
    case MemoryRegion::Kind::kHostAllocation:
      return true;
    case MemoryRegion::Kind::kRegistration:
      return MayAccessRegistration(state, region, gpu, engine, access);
    case MemoryRegion::Kind::kMapping:
      return region.GrantTo(gpu) >= (access == AccessMode::kWrite
                                         ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                         : CU_MEM_ACCESS_FLAGS_PROT_READ);
  }
  return false;
}

// Where the fake accesses a region. It is the user's own address if possible,
// so that ThreadSanitizer sees races between the user and the GPU.
uint64_t ShadowOf(const MemoryRegion& region) {
  const bool direct =
      region.pages == nullptr ||
      region.GrantTo(kHost) == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  return direct ? region.address : region.pages->shadow();
}

// Whether one access may span two regions: a copy may span only mappings.
bool MayCross(Engine engine, const MemoryRegion& left,
              const MemoryRegion& right) {
  return engine == Engine::kKernel ||
         (left.kind == MemoryRegion::Kind::kMapping &&
          right.kind == MemoryRegion::Kind::kMapping);
}

bool IsIn(Broken memory, const Span& span) {
  const MemoryRegion* region = span.region.get();
  if (region == nullptr) return false;
  if (region->kind == MemoryRegion::Kind::kRegistration)
    return memory == Broken::kRegisteredMemory;
  if (region->kind != MemoryRegion::Kind::kMapping) return false;
  if (region->allocation->imported) return memory == Broken::kImportedPages;
  return memory == (region->location() == kHost ? Broken::kHostPages
                                                : Broken::kDevicePages);
}

void Advance(std::vector<Span>::iterator& span, uint64_t bytes) {
  span->shadow += bytes;
  span->bytes -= bytes;
  if (span->bytes == 0) ++span;
}

}  // namespace

std::optional<std::vector<Span>> Translate(const State& state, Engine engine,
                                           const GpuAddress& start,
                                           uint64_t bytes, AccessMode access) {
  if (start.pageable) return std::vector<Span>{{start.address, bytes, nullptr}};
  std::vector<Span> spans;
  for (uint64_t address = start.address; bytes > 0;) {
    std::shared_ptr<MemoryRegion> region = FindRegion(state, address);
    if (region == nullptr ||
        !MayAccess(state, *region, start.gpu, engine, access) ||
        (!spans.empty() && !MayCross(engine, *spans.back().region, *region))) {
      return std::nullopt;
    }
    const uint64_t shadow = ShadowOf(*region) + (address - region->address);
    const uint64_t part = std::min(bytes, region->end() - address);
    spans.push_back({shadow, part, std::move(region)});
    address += part;
    bytes -= part;
  }
  return spans;
}

MemoryAccessor::~MemoryAccessor() {
  for (const auto& region : regions_) --region->users;
  state_.changed.notify_all();
}

std::optional<std::vector<Span>> MemoryAccessor::Use(const GpuAddress& start,
                                                     uint64_t bytes,
                                                     AccessMode access) {
  auto spans = Translate(state_, engine_, start, bytes, access);
  if (!spans.has_value()) return std::nullopt;
  for (const Span& span : *spans) {
    if (span.region != nullptr && regions_.insert(span.region).second) {
      ++span.region->users;
    }
  }
  return spans;
}

CUresult MemoryAccessor::Plan(const GpuAddress& to, const GpuAddress& from,
                              uint64_t bytes, std::vector<Move>& moves) {
  auto targets = Use(to, bytes, AccessMode::kWrite);
  auto sources = Use(from, bytes, AccessMode::kRead);
  if (!targets.has_value() || !sources.has_value()) {
    return CUDA_ERROR_ILLEGAL_ADDRESS;
  }
  auto source = sources->begin();
  for (auto target = targets->begin(); target != targets->end();) {
    const uint64_t part = std::min(target->bytes, source->bytes);
    if (!IsDropped(*target, *source)) {
      moves.push_back({target->shadow, source->shadow, part});
    }
    Advance(target, part);
    Advance(source, part);
  }
  return CUDA_SUCCESS;
}

CUresult MemoryAccessor::Outcome() const {
  const bool lost = std::ranges::any_of(
      regions_, [](const auto& region) { return region->removed; });
  return lost ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

bool MemoryAccessor::IsOverPeerLink(const Span& span) const {
  if (span.region == nullptr) return false;
  const int location = span.region->location();
  if (location == kHost || location == gpu_) return false;
  return state_.gpus[gpu_].enabled_peers.contains(location) ||
         span.region->GrantTo(gpu_) != CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

bool MemoryAccessor::IsDropped(const Span& to, const Span& from) const {
  const Broken broken = state_.config.broken;
  if (IsIn(broken, to) || IsIn(broken, from) ||
      (broken == Broken::kBatchCall && engine_ == Engine::kBatch) ||
      (broken == Broken::kKernels && engine_ == Engine::kKernel)) {
    return true;
  }
  return state_.config.peer_drops_writes &&
         (IsOverPeerLink(to) || IsOverPeerLink(from));
}

}  // namespace fake_cuda::internal
