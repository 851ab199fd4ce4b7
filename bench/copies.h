// The copy workloads and their verification, shared by Berth and its baselines.

#ifndef BERTH_BENCH_COPIES_H_
#define BERTH_BENCH_COPIES_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backend/backend.h"
#include "bench/device_access.h"
#include "bench/measure.h"
#include "bench/settings.h"
#include "berth/copy_list.h"
#include "berth/internal/piece.h"

namespace berth::bench {

using internal::Direction;

inline constexpr std::array kBothDirections = {Direction::kUp,
                                               Direction::kDown};
const char* NameOf(Direction direction);

struct CopyShape {
  uint64_t bytes() const { return blocks * block_bytes; }
  // The size of each buffer. It leaves gaps between the blocks, so that
  // adjacent copies cannot be merged.
  size_t buffer_bytes() const;

  // kUp (host to device) or kDown.
  Direction direction = Direction::kUp;
  size_t block_bytes = 0;
  size_t blocks = 1;
  bool pageable = false;
};

// How many threads make single copies, and how. Each has its own blocks.
struct Traffic {
  size_t threads = 1;
  // Copies in flight on each thread.
  size_t in_flight = 1;
  // Times that every block is copied.
  size_t passes = 1;
};

// Blocks to copy between random offsets of a host buffer and a device buffer.
// Equal shapes give equal offsets. It owns neither buffer.
class Copies {
 public:
  Copies(const CopyShape& shape, std::byte* host, std::byte* device,
         const DeviceAccess& access);

  const CopyShape& shape() const { return shape_; }
  std::span<const BlockMove> moves() const { return moves_; }
  internal::Piece piece(size_t block) const {
    return {to_ + moves_[block].to * shape_.block_bytes,
            from_ + moves_[block].from * shape_.block_bytes,
            shape_.block_bytes};
  }

  absl::Status FillSource() const;
  absl::Status ClearDestination() const;
  // DataLoss unless every block has arrived and every gap is still clear.
  absl::Status Check() const;

 protected:
  bool up() const { return shape_.direction == Direction::kUp; }

 private:
  CopyShape shape_;
  std::byte* to_;
  std::byte* from_;
  const DeviceAccess* access_;
  std::vector<BlockMove> moves_;
};

// Warms `trial` up, clears the destinations, takes the median of its repeats
// and checks what they wrote.
absl::StatusOr<double> CheckedMedian(const Settings& settings,
                                     std::initializer_list<const Copies*> all,
                                     const Trial& trial);

// As CheckedMedian, but gives the seconds for each copy, over all threads.
// `send` makes one thread's part of `traffic`.
absl::StatusOr<double> SecondsPerCopy(
    const Settings& settings, const Copies& copies, const Traffic& traffic,
    const std::function<absl::Status(size_t)>& send);

}  // namespace berth::bench

#endif  // BERTH_BENCH_COPIES_H_
