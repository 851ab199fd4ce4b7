#include "backend/cpu/cpu_queue.h"

#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "core/size.h"

namespace berth::internal::cpu {
namespace {

// Batches up to this size run inline: waking a thread would take as long.
constexpr uint64_t kInlineBytes = 512 * kKiB;

void Run(Direction direction, std::span<const Piece> pieces) {
  for (const Piece& piece : pieces) {
    if (direction == Direction::kZero) {
      std::memset(piece.to, 0, piece.bytes);
    } else {
      std::memcpy(piece.to, piece.from, piece.bytes);
    }
  }
}

}  // namespace

absl::Status CpuQueue::Submit(const Batch& batch) {
  uint64_t bytes = 0;
  for (const Piece& piece : batch.pieces) bytes += piece.bytes;
  const bool idle = finished_.load() == submitted_++;
  if (idle && bytes <= kInlineBytes) {
    Run(batch.direction, batch.pieces);
    ++finished_;
    return absl::OkStatus();
  }
  thread_.Post(
      [this, direction = batch.direction,
       pieces = std::vector(batch.pieces.begin(), batch.pieces.end())] {
        Run(direction, pieces);
        ++finished_;
      });
  return absl::OkStatus();
}

absl::StatusOr<size_t> CpuQueue::Retire() {
  const size_t finished = finished_.load();
  return finished - std::exchange(retired_, finished);
}

}  // namespace berth::internal::cpu
