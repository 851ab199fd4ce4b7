// The copy kernel's work, written so that it also compiles for the host, where
// the tests run it.
//
// The kernel is `berth_copy_tiles(const Tile* tiles, uint32_t count)`, launched
// on a one-dimensional grid of whole warps, up to kKernelThreads a block. Each
// warp takes whole tiles, and its threads share nothing, so they may run in any
// order.

#ifndef BERTH_BACKEND_CUDA_COPY_KERNEL_BODY_H_
#define BERTH_BACKEND_CUDA_COPY_KERNEL_BODY_H_

#include <cstdint>

#include "backend/kernel_function.h"

namespace berth::internal::cuda {

inline constexpr char kCopyKernelName[] = "berth_copy_tiles";
inline constexpr uint32_t kWarpThreads = 32;
inline constexpr uint32_t kKernelThreads = 512;
// Enough blocks to saturate PCIe 5, yet leave most SMs to the application.
inline constexpr uint32_t kMaxKernelBlocks = 16;
inline constexpr uint32_t kTileBytes = 4096;

// One warp's unit of work: a copy of up to kTileBytes, at any alignment.
struct alignas(32) Tile {
  uint64_t to;
  uint64_t from;
  uint32_t bytes;
};

struct alignas(16) Word128 {
  uint64_t low;
  uint64_t high;
};

// Copies one warp lane's part of `count` aligned words. Each round issues all
// loads before any store, because a load over PCIe takes a microsecond.
template <typename Word>
BERTH_KERNEL_FUNCTION void CopyWords(uint64_t to, uint64_t from, uint32_t count,
                                     uint32_t lane) {
  constexpr uint32_t kRound = kTileBytes / sizeof(Word128) / kWarpThreads;
  auto* out = reinterpret_cast<Word*>(to);
  const auto* in = reinterpret_cast<const Word*>(from);
  for (uint32_t first = lane; first < count; first += kRound * kWarpThreads) {
    Word words[kRound] = {};
    BERTH_UNROLL
    for (uint32_t i = 0; i < kRound; ++i) {
      const uint32_t index = first + i * kWarpThreads;
      if (index < count) words[i] = in[index];
    }
    BERTH_UNROLL
    for (uint32_t i = 0; i < kRound; ++i) {
      const uint32_t index = first + i * kWarpThreads;
      if (index < count) out[index] = words[i];
    }
  }
}

// Copies the unaligned head and tail as bytes, and the middle as words.
template <typename Word>
BERTH_KERNEL_FUNCTION void CopyTileAs(const Tile& tile, uint32_t lane) {
  constexpr uint32_t kSize = sizeof(Word);
  const auto to_boundary = static_cast<uint32_t>((0 - tile.to) % kSize);
  const uint32_t head = to_boundary < tile.bytes ? to_boundary : tile.bytes;
  const uint32_t words = (tile.bytes - head) / kSize;
  const uint32_t tail = head + words * kSize;
  CopyWords<Word>(tile.to + head, tile.from + head, words, lane);
  auto* out = reinterpret_cast<uint8_t*>(tile.to);
  const auto* in = reinterpret_cast<const uint8_t*>(tile.from);
  if (lane < head) out[lane] = in[lane];
  if (tail + lane < tile.bytes) out[tail + lane] = in[tail + lane];
}

// Uses the widest word that both addresses can be aligned for at once.
BERTH_KERNEL_FUNCTION void CopyTile(const Tile& tile, uint32_t lane) {
  const uint64_t skew = tile.to ^ tile.from;
  if (skew % sizeof(Word128) == 0) {
    CopyTileAs<Word128>(tile, lane);
  } else if (skew % sizeof(uint32_t) == 0) {
    CopyTileAs<uint32_t>(tile, lane);
  } else {
    CopyTileAs<uint8_t>(tile, lane);
  }
}

// The kernel's body for global thread index `thread`, of `threads` in all.
BERTH_KERNEL_FUNCTION void CopyTiles(const Tile* tiles, uint32_t count,
                                     uint32_t thread, uint32_t threads) {
  const uint32_t warps = threads / kWarpThreads;
  uint32_t index = thread / kWarpThreads;
  if (index >= count) return;
  Tile tile = tiles[index];
  // `tiles` is in host memory, so prefetch the next tile to hide the latency.
  for (index += warps; index < count; index += warps) {
    const Tile next = tiles[index];
    CopyTile(tile, thread % kWarpThreads);
    tile = next;
  }
  CopyTile(tile, thread % kWarpThreads);
}

}  // namespace berth::internal::cuda

#endif  // BERTH_BACKEND_CUDA_COPY_KERNEL_BODY_H_
