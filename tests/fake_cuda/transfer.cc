#include "fake_cuda/transfer.h"

#include <algorithm>
#include <utility>

#include "fake_cuda/state.h"

namespace fake_cuda::internal {
namespace {

bool MayTouchRegistration(const State& state, const Region& region, int gpu,
                          Engine engine, Access access) {
  const auto has = [&](unsigned int flag) {
    return (region.register_flags & flag) != 0;
  };
  if (region.context != gpu && !has(CU_MEMHOSTREGISTER_PORTABLE)) return false;
  if (access == Access::kWrite && has(CU_MEMHOSTREGISTER_READ_ONLY)) {
    return false;
  }
  if (engine == Engine::kCopy) return true;
  return state.config.host_pointer_for_registered &&
         (engine == Engine::kBatch || has(CU_MEMHOSTREGISTER_DEVICEMAP));
}

bool MayTouch(const State& state, const Region& region, int gpu, Engine engine,
              Access access) {
  switch (region.kind) {
    case Region::Kind::kDeviceAllocation:
      // Between strangers the driver takes a copy through the host.
      return engine != Engine::kKernel || region.location() == gpu ||
             state.gpus[gpu].enabled_peers.contains(region.location());
    case Region::Kind::kHostAllocation:
      return true;
    case Region::Kind::kRegistration:
      return MayTouchRegistration(state, region, gpu, engine, access);
    case Region::Kind::kMapping:
      return region.GrantTo(gpu) >= (access == Access::kWrite
                                         ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                         : CU_MEM_ACCESS_FLAGS_PROT_READ);
  }
  return false;
}

// The user's own address where that works, so that ThreadSanitizer sees races
// between the user and the GPU.
uint64_t ShadowOf(const Region& region) {
  const bool direct =
      region.pages == nullptr ||
      region.GrantTo(kHost) == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  return direct ? region.address : region.pages->shadow();
}

// A kernel knows nothing of seams; a copy may cross only those of mappings.
bool MayCross(Engine engine, const Region& left, const Region& right) {
  return engine == Engine::kKernel || (left.kind == Region::Kind::kMapping &&
                                       right.kind == Region::Kind::kMapping);
}

bool IsIn(Broken memory, const Span& span) {
  const Region* region = span.region.get();
  if (region == nullptr) return false;
  if (region->kind == Region::Kind::kRegistration)
    return memory == Broken::kRegisteredMemory;
  if (region->kind != Region::Kind::kMapping) return false;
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
                                           const Endpoint& start,
                                           uint64_t bytes, Access access) {
  if (start.pageable) return std::vector<Span>{{start.address, bytes, nullptr}};
  std::vector<Span> spans;
  for (uint64_t address = start.address; bytes > 0;) {
    std::shared_ptr<Region> region = FindRegion(state, address);
    if (region == nullptr ||
        !MayTouch(state, *region, start.gpu, engine, access) ||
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

Transfer::~Transfer() {
  for (const auto& region : regions_) --region->users;
  state_.changed.notify_all();
}

std::optional<std::vector<Span>> Transfer::Use(const Endpoint& start,
                                               uint64_t bytes, Access access) {
  auto spans = Translate(state_, engine_, start, bytes, access);
  if (!spans.has_value()) return std::nullopt;
  for (const Span& span : *spans) {
    if (span.region != nullptr && regions_.insert(span.region).second) {
      ++span.region->users;
    }
  }
  return spans;
}

CUresult Transfer::Plan(const Endpoint& to, const Endpoint& from,
                        uint64_t bytes, std::vector<Move>& moves) {
  auto targets = Use(to, bytes, Access::kWrite);
  auto sources = Use(from, bytes, Access::kRead);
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

CUresult Transfer::Outcome() const {
  const bool lost = std::ranges::any_of(
      regions_, [](const auto& region) { return region->removed; });
  return lost ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

bool Transfer::IsOverPeerLink(const Span& span) const {
  if (span.region == nullptr) return false;
  const int location = span.region->location();
  if (location == kHost || location == gpu_) return false;
  return state_.gpus[gpu_].enabled_peers.contains(location) ||
         span.region->GrantTo(gpu_) != CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

bool Transfer::IsDropped(const Span& to, const Span& from) const {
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
