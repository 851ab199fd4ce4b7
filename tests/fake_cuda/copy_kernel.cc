// Runs the copy kernel.

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "backend/cuda/copy_kernel_body.h"
#include "fake_cuda/kernels.h"
#include "fake_cuda/state.h"
#include "fake_cuda/transfer.h"

namespace fake_cuda::internal {
namespace {

namespace kernel = berth::internal::cuda;

struct Launch {
  uint64_t table = 0;
  uint32_t tiles = 0;
  uint32_t threads = 0;
};

CUresult ReadTable(Transfer& transfer, int gpu, const Launch& launch,
                   std::vector<kernel::Tile>& table) {
  if (launch.table % alignof(kernel::Tile) != 0) {
    return CUDA_ERROR_MISALIGNED_ADDRESS;
  }
  const auto spans = transfer.Use(
      {launch.table, gpu}, launch.tiles * sizeof(kernel::Tile), Access::kRead);
  if (!spans.has_value()) return CUDA_ERROR_ILLEGAL_ADDRESS;
  table.resize(launch.tiles);
  auto* out = reinterpret_cast<std::byte*>(table.data());
  for (const Span& span : *spans) {
    out = std::copy_n(PointerTo(span.shadow), span.bytes, out);
  }
  return CUDA_SUCCESS;
}

// Warps run in a shuffled order, so tiles that depend on each other go wrong.
void RunGrid(const std::vector<Transfer::Move>& moves, uint32_t threads,
             std::mt19937_64& random) {
  std::vector<kernel::Tile> tiles;
  tiles.reserve(moves.size());
  for (const Transfer::Move& move : moves) {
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

CUresult RunKernel(State& state, Stream& stream, const Launch& launch) {
  Transfer transfer(state, stream.gpu, Engine::kKernel);
  std::vector<kernel::Tile> table;
  FAKE_CUDA_TRY(ReadTable(transfer, stream.gpu, launch, table));
  // A tile that crosses a seam becomes two, since the shadows are apart.
  std::vector<Transfer::Move> moves;
  const auto endpoint = [&](uint64_t address) {
    return Endpoint{address, stream.gpu,
                    state.config.coherent_host_memory &&
                        FindRegion(state, address) == nullptr &&
                        FindReservation(state, address) == nullptr};
  };
  for (const kernel::Tile& tile : table) {
    FAKE_CUDA_TRY(transfer.Plan(endpoint(tile.to), endpoint(tile.from),
                                tile.bytes, moves));
  }
  {
    const Unlocked unlocked;
    RunGrid(moves, launch.threads, stream.random);
  }
  return transfer.Outcome();
}

}  // namespace

CUresult PrepareCopyKernel(const Grid& grid, void** arguments,
                           Operation& operation) {
  // It is written for whole warps, and compiled with a bound on a block.
  if (grid.block_threads > kernel::kKernelThreads ||
      grid.block_threads % kernel::kWarpThreads != 0 ||
      grid.threads() > UINT32_MAX) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  Launch launch = {.threads = static_cast<uint32_t>(grid.threads())};
  std::memcpy(&launch.table, arguments[0], sizeof(launch.table));
  std::memcpy(&launch.tiles, arguments[1], sizeof(launch.tiles));
  operation = {Operation::Kind::kKernel,
               [launch](State& state, Stream& stream) {
                 return RunKernel(state, stream, launch);
               }};
  return CUDA_SUCCESS;
}

}  // namespace fake_cuda::internal
