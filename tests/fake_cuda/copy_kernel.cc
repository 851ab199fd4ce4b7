// Runs the copy kernel.

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "backend/cuda/copy_kernel_body.h"
#include "fake_cuda/kernels.h"
#include "fake_cuda/memory_accessor.h"
#include "fake_cuda/state.h"

namespace fake_cuda::internal {
namespace {

namespace kernel = berth::internal::cuda;

struct CopyKernelLaunch {
  uint64_t table = 0;
  uint32_t tiles = 0;
  uint32_t threads = 0;
};

CUresult ReadTable(MemoryAccessor& accessor, int gpu,
                   const CopyKernelLaunch& launch,
                   std::vector<kernel::Tile>& table) {
  if (launch.table % alignof(kernel::Tile) != 0) {
    return CUDA_ERROR_MISALIGNED_ADDRESS;
  }
  const auto spans =
      accessor.Use({launch.table, gpu}, launch.tiles * sizeof(kernel::Tile),
                   AccessMode::kRead);
  if (!spans.has_value()) return CUDA_ERROR_ILLEGAL_ADDRESS;
  table.resize(launch.tiles);
  auto* out = reinterpret_cast<std::byte*>(table.data());
  for (const Span& span : *spans) {
    out = std::copy_n(PointerTo(span.shadow), span.bytes, out);
  }
  return CUDA_SUCCESS;
}

// Warps run in a shuffled order, so tiles that depend on each other go wrong.
void RunGrid(const std::vector<MemoryAccessor::Move>& moves, uint32_t threads,
             std::mt19937_64& random) {
  std::vector<kernel::Tile> tiles;
  tiles.reserve(moves.size());
  for (const MemoryAccessor::Move& move : moves) {
    tiles.push_back({move.to, move.from, static_cast<uint32_t>(move.bytes)});
  }
  std::vector<uint32_t> warps(threads / kernel::kWarpThreads);
  std::iota(warps.begin(), warps.end(), 0);
  std::shuffle(warps.begin(), warps.end(), random);
  for (const uint32_t warp : warps) {
    for (uint32_t lane = 0; lane < kernel::kWarpThreads; ++lane) {
      kernel::CopyTiles(tiles.data(), static_cast<uint32_t>(tiles.size()),
                        warp * kernel::kWarpThreads + lane, threads);
    }
  }
}

CUresult RunKernel(State& state, FakeStream& stream,
                   const CopyKernelLaunch& launch) {
  MemoryAccessor accessor(state, stream.gpu, Engine::kKernel);
  std::vector<kernel::Tile> table;
  FAKE_CUDA_TRY(ReadTable(accessor, stream.gpu, launch, table));
  // A tile that spans two regions is split, as their shadows are not adjacent.
  std::vector<MemoryAccessor::Move> moves;
  const auto endpoint = [&](uint64_t address) {
    return GpuAddress{address, stream.gpu,
                      state.config.coherent_host_memory &&
                          FindRegion(state, address) == nullptr &&
                          FindReservation(state, address) == nullptr};
  };
  for (const kernel::Tile& tile : table) {
    FAKE_CUDA_TRY(accessor.Plan(endpoint(tile.to), endpoint(tile.from),
                                tile.bytes, moves));
  }
  {
    const Unlocked unlocked;
    RunGrid(moves, launch.threads, stream.random);
  }
  return accessor.Outcome();
}

}  // namespace

CUresult PrepareCopyKernel(const Grid& grid, void** arguments,
                           Operation& operation) {
  // The kernel needs whole warps, and its launch bounds limit the block size.
  if (grid.block_threads > kernel::kKernelThreads ||
      grid.block_threads % kernel::kWarpThreads != 0 ||
      grid.threads() > UINT32_MAX) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  CopyKernelLaunch launch = {.threads = static_cast<uint32_t>(grid.threads())};
  std::memcpy(&launch.table, arguments[0], sizeof(launch.table));
  std::memcpy(&launch.tiles, arguments[1], sizeof(launch.tiles));
  operation = {Operation::Kind::kKernel,
               [launch](State& state, FakeStream& stream) {
                 return RunKernel(state, stream, launch);
               }};
  return CUDA_SUCCESS;
}

}  // namespace fake_cuda::internal
