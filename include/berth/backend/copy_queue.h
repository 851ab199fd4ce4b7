// Asynchronous work, as a back end offers it.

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

// Berth passes a back end no value that is added here later, unless it asks.
enum class Direction : uint8_t {
  // From and to pinned memory.
  kUp,
  kDown,
  kWithin,
  // From the memory of Batch::peer.
  kPeer,
  // Zeroes the destination.
  kZero,
};

// How the pieces reach the hardware. A back end without the route loops.
enum class Route : uint8_t { kLoop, kBatchCall, kKernel };

// Pieces that may be copied in any order. None is empty, or crosses from one
// allocation into the next. They are good only during Submit.
struct Batch {
  // The limits of Route::kKernel. Another release may have other values.
  static constexpr size_t kMaxKernelPieces = 2048;
  static constexpr uint64_t kMaxKernelBytes = uint64_t{16} << 20;

  Direction direction = Direction::kUp;
  Route route = Route::kLoop;
  std::span<const Piece> pieces = {};
  const Processor* peer = nullptr;
  // For trials: if the driver refuses the route, fail instead of taking
  // another.
  bool insist = false;
};

// Runs batches one after another. No call waits for the device. Not
// thread-safe. Destroy it only when it is empty or has failed.
class CopyQueue {
 public:
  // The most batches in flight. Another release may have another value.
  static constexpr size_t kDepth = 4;

  virtual ~CopyQueue() = default;

  // Takes a place in the queue even if it fails, since some pieces may have
  // started. An empty batch just marks that place.
  virtual absl::Status Submit(const Batch& batch) = 0;

  // How many more of the oldest batches have finished. An error is fatal to
  // the device, and means that nothing is running any more.
  virtual absl::StatusOr<size_t> Retire() = 0;

  // The stream that the batches are in, if the application's can wait for it.
  virtual std::optional<StreamView> stream() const { return std::nullopt; }
};

// A point in the application's own work. Thread-safe.
class Fence {
 public:
  virtual ~Fence() = default;
  // Never waits. DataLoss means that the work has stopped. Any other error
  // means that its state cannot be known: Berth then fails the device, and does
  // not reuse the memory that it was keeping for that work.
  virtual absl::StatusOr<bool> Passed() = 0;

  // Fences of one stream pass in order, so Berth polls mainly the first.
  struct Position {
    // Any value that identifies the stream, or null if it is not known.
    const void* stream = nullptr;
    // No lower than that of an earlier fence in the stream.
    uint64_t index = 0;
  };
  virtual Position position() const { return {}; }
};

}  // namespace berth::backend

#endif  // BERTH_BACKEND_COPY_QUEUE_H_
