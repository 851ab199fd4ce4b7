#ifndef BERTH_TRANSFER_ENGINE_COUNTERS_H_
#define BERTH_TRANSFER_ENGINE_COUNTERS_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "backend/backend.h"
#include "core/counters.h"

namespace berth::internal {

// One CopyEngine's statistics. Its actor writes, and any thread may read.
struct EngineCounters {
  static constexpr size_t kDirections =
      static_cast<size_t>(Direction::kZero) + 1;
  static constexpr size_t kRoutes = static_cast<size_t>(Route::kKernel) + 1;

  void AddBatch(const Batch& batch, uint64_t batch_bytes) {
    bytes[static_cast<size_t>(batch.direction)]
         [static_cast<size_t>(batch.route)]
             .Add(batch_bytes);
    batch_pieces.Add(batch.pieces.size());
  }

  // Bytes submitted, by direction and by the route requested of the back end.
  std::array<std::array<Counter, kRoutes>, kDirections> bytes;
  // The part of `bytes` that went through staging chunks.
  Counter staged_bytes;
  // Bytes requested of files.
  Counter file_read_bytes;
  Counter file_written_bytes;
  // Pieces per batch, with buckets up to Batch::kMaxKernelPieces.
  Histogram batch_pieces{1, 13};
  // The time from the caller's call until this device's part finished.
  Latencies copies;
};

inline const char* NameOf(Direction direction) {
  return std::array{"upload", "download", "within", "peer",
                    "zero"}[static_cast<size_t>(direction)];
}

inline const char* NameOf(Route route) {
  return std::array{"dma", "batch_call", "kernel"}[static_cast<size_t>(route)];
}

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_ENGINE_COUNTERS_H_
