#include "backend/cuda/copy_kernel.h"

#include <algorithm>
#include <array>
#include <cstdint>

namespace berth::internal::cuda {

CUresult CopyKernel::Launch(std::span<const Piece> pieces, Tile* table,
                            CUstream stream) const {
  uint32_t count = 0;
  for (const Piece& piece : pieces) {
    uint64_t to = DeviceAddress(piece.to);
    uint64_t from = DeviceAddress(piece.from);
    for (uint64_t left = piece.bytes; left != 0;) {
      // Shorten the first tile so that later ones have an aligned destination.
      const auto bytes = static_cast<uint32_t>(
          std::min<uint64_t>(left, kTileBytes - to % sizeof(Word128)));
      table[count++] = {to, from, bytes};
      to += bytes;
      from += bytes;
      left -= bytes;
    }
  }
  constexpr uint32_t kWarpsPerBlock = kKernelThreads / kWarpThreads;
  const uint32_t blocks =
      std::min(kMaxKernelBlocks, (count + kWarpsPerBlock - 1) / kWarpsPerBlock);
  const uint32_t threads = std::min(count, kWarpsPerBlock) * kWarpThreads;
  std::array<void*, 2> arguments = {&table, &count};
  return context_->api().cuLaunchKernel(function_, blocks, 1, 1, threads, 1, 1,
                                        0, stream, arguments.data(), nullptr);
}

}  // namespace berth::internal::cuda
