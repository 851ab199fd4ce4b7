// Modules and launches. Every module holds just the copy kernel, whose body
// runs here on the CPU.

#include <cuda.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <numeric>
#include <vector>

#include "backend/cuda/copy_kernel_body.h"
#include "fake_cuda/capture.h"
#include "fake_cuda/contexts.h"
#include "fake_cuda/state.h"
#include "fake_cuda/transfer.h"

namespace fake_cuda::internal {
namespace {

namespace kernel = berth::internal::cuda;

constexpr uint32_t kFatbinMagic = 0xBA55ED50;
constexpr uint64_t kFatbinAlignment = 8;
// A function's handle is its module's plus this.
constexpr uint64_t kFunctionOffset = 8;

struct Launch {
  uint64_t table = 0;
  uint32_t tiles = 0;
  uint32_t threads = 0;
};

CUresult CheckImage(const void* image) {
  if (image == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const bool valid =
      AddressOf(image) % kFatbinAlignment == 0 &&
      std::memcmp(image, &kFatbinMagic, sizeof(kFatbinMagic)) == 0;
  return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

// A module is of use only in the context that loaded it.
CUresult CheckModule(const State& state, CUmodule module, int& gpu) {
  FAKE_CUDA_TRY(CurrentGpu(state, gpu));
  const auto found = state.module_gpus.find(module);
  return found != state.module_gpus.end() && found->second == gpu
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_HANDLE;
}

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
  for (const kernel::Tile& tile : table) {
    FAKE_CUDA_TRY(transfer.Plan({tile.to, stream.gpu}, {tile.from, stream.gpu},
                                tile.bytes, moves));
  }
  {
    const Unlocked unlocked;
    RunGrid(moves, launch.threads, stream.random);
  }
  return transfer.Outcome();
}

// The kernel is written for whole warps, and compiled with a bound on a block.
bool IsValidShape(uint64_t blocks, uint64_t block_threads) {
  return blocks > 0 && block_threads > 0 &&
         block_threads <= kernel::kKernelThreads &&
         block_threads % kernel::kWarpThreads == 0 &&
         blocks * block_threads <= UINT32_MAX;
}

}  // namespace

extern "C" {

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return Call("cuModuleLoadData", [&](State& state) {
    int gpu = 0;
    FAKE_CUDA_TRY(CurrentGpu(state, gpu));
    FAKE_CUDA_TRY(CheckUnsafeCall(state));
    FAKE_CUDA_TRY(CheckImage(image));
    DrainKernels(state, gpu);
    FAKE_CUDA_TRY(CheckContext(state, gpu));
    FAKE_CUDA_TRY(Output(module, NewHandle<CUmodule>()));
    state.module_gpus[*module] = gpu;
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleUnload(CUmodule mod) {
  return Call("cuModuleUnload", [&](State& state) {
    int gpu = 0;
    FAKE_CUDA_TRY(CheckModule(state, mod, gpu));
    state.module_gpus.erase(mod);
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleGetFunction(CUfunction* func, CUmodule mod, const char* name) {
  return Call("cuModuleGetFunction", [&](State& state) {
    int gpu = 0;
    FAKE_CUDA_TRY(CheckModule(state, mod, gpu));
    if (name == nullptr) return CUDA_ERROR_INVALID_VALUE;
    if (std::strcmp(name, kernel::kKernelName) != 0) {
      return CUDA_ERROR_NOT_FOUND;
    }
    return Output(
        func, reinterpret_cast<CUfunction>(AddressOf(mod) + kFunctionOffset));
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned int gridDimX,
                        unsigned int gridDimY, unsigned int gridDimZ,
                        unsigned int blockDimX, unsigned int blockDimY,
                        unsigned int blockDimZ, unsigned int /*shared*/,
                        CUstream stream, void** params, void** extra) {
  return Call("cuLaunchKernel", [&](State& state) {
    const auto module =
        reinterpret_cast<CUmodule>(AddressOf(function) - kFunctionOffset);
    int gpu = 0;
    FAKE_CUDA_TRY(CheckModule(state, module, gpu));
    std::shared_ptr<Stream> found;
    FAKE_CUDA_TRY(FindStream(state, stream, found));
    if (found->gpu != gpu) return CUDA_ERROR_INVALID_HANDLE;
    if (!IsValidShape(gridDimX, blockDimX) || gridDimY != 1 || gridDimZ != 1 ||
        blockDimY != 1 || blockDimZ != 1 || params == nullptr ||
        extra != nullptr) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    Launch launch = {.threads = gridDimX * blockDimX};
    std::memcpy(&launch.table, params[0], sizeof(launch.table));
    std::memcpy(&launch.tiles, params[1], sizeof(launch.tiles));
    auto run = [launch](State& later, Stream& runner) {
      return RunKernel(later, runner, launch);
    };
    return Submit(state, found, {Operation::Kind::kKernel, run});
  });
}

}  // extern "C"

}  // namespace fake_cuda::internal
