// The back-end interface for asynchronous copies and for fences.

#ifndef BERTH_BACKEND_COPY_QUEUE_H_
#define BERTH_BACKEND_COPY_QUEUE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "berth/internal/piece.h"
#include "berth/stream_view.h"

namespace berth::backend {

class Processor;

// One contiguous copy: {std::byte* to, const std::byte* from, size_t bytes}.
// Host and device addresses share one address space.
using Piece = internal::Piece;

// The source and destination of a batch's copies. A direction added in a later
// release is passed only to back ends that opt in.
enum class Direction : uint8_t {
  // Pinned host memory to device (up), device to pinned host memory (down).
  kUp,
  kDown,
  kWithin,
  // From the memory of the processor Batch::peer to this processor's memory.
  kPeer,
  // Zeroes the destination.
  kZero,
};

// How a batch is submitted: one driver call per piece, one batched-copy call,
// or Berth's copy kernel. A back end that lacks the route uses kLoop.
enum class Route : uint8_t { kLoop, kBatchCall, kKernel };

// Copies that may run in any order. No piece is empty or spans two allocations.
// The `pieces` array is valid only during CopyQueue::Submit.
struct Batch {
  // The most pieces and bytes in a batch that uses Route::kKernel. Another
  // release may have other values.
  static constexpr size_t kMaxKernelPieces = 2048;
  static constexpr uint64_t kMaxKernelBytes = uint64_t{16} << 20;

  Direction direction = Direction::kUp;
  Route route = Route::kLoop;
  std::span<const Piece> pieces = {};
  const Processor* peer = nullptr;
  // For self-tests: if the driver refuses `route`, fail and do not fall back.
  bool insist = false;
};

// Runs batches in order. No call waits for the device. Not thread-safe. Destroy
// a queue only when it is empty or has failed.
class CopyQueue {
 public:
  // The most batches in flight. Another release may have another value.
  static constexpr size_t kDepth = 4;

  virtual ~CopyQueue() = default;

  // Starts a batch. Even if Submit fails, the batch counts toward kDepth until
  // Retire reports it, since some pieces may have started. An empty batch
  // copies nothing, and finishes once the earlier work in the queue has.
  virtual absl::Status Submit(const Batch& batch) = 0;

  // Returns how many batches have finished since the last call, oldest first.
  // An error is fatal to the device, and means that no batch is still running.
  virtual absl::StatusOr<size_t> Retire() = 0;

  // The stream that runs the batches, if application streams can wait for it.
  virtual std::optional<StreamView> stream() const { return std::nullopt; }
};

// A point in the application's own GPU work that Berth can poll. Thread-safe.
class Fence {
 public:
  virtual ~Fence() = default;
  // Whether the work before the fence has finished. Never blocks. DataLoss
  // means that a fault stopped the work. After any other error the work may
  // still run, so Berth fails the device and never reuses the work's memory.
  virtual absl::StatusOr<bool> Passed() = 0;

  // A fence's position in its stream. Fences of one stream pass in order, so
  // Berth mainly polls the one with the lowest index.
  struct Position {
    // Any value that identifies the stream, or null if it is not known.
    const void* stream = nullptr;
    // Must be at least the index of every earlier fence in the same stream.
    uint64_t index = 0;
  };
  virtual Position position() const { return {}; }
};

}  // namespace berth::backend

#endif  // BERTH_BACKEND_COPY_QUEUE_H_
