#ifndef BERTH_TRANSFER_ROUTE_CHOOSER_H_
#define BERTH_TRANSFER_ROUTE_CHOOSER_H_

#include <cstddef>
#include <cstdint>

#include "backend/backend.h"
#include "berth/properties.h"
#include "core/clock.h"

namespace berth::internal {

// Decides how large a batch is, and whether it goes by DMA, the batch call or
// the kernel. docs/performance.md has the measurements behind the crossovers.
class RouteChooser {
 public:
  // The largest piece that the kernel moves faster than DMA.
  static constexpr uint64_t kKernelPieceBytes = uint64_t{256} << 10;

  struct Limits {
    size_t pieces;
    uint64_t bytes;
  };

  explicit RouteChooser(const Capabilities& capabilities)
      : has_kernel_(capabilities.copy_kernel),
        has_batch_call_(capabilities.batch_copy) {}

  bool kernel_ready(Instant now) const {
    return has_kernel_ && late_batchers_ == 0 && now >= rest_until_;
  }

  // For a batch that begins with a piece of `first_bytes`. `kernel` says
  // whether it may go by kernel.
  static Limits LimitsFor(Direction direction, uint64_t first_bytes,
                          bool kernel);
  Route Choose(Direction direction, size_t pieces, uint64_t bytes,
               bool kernel) const;

  // Past this, a kernel batch is waiting for multiprocessors, not for the link.
  static Clock::duration KernelAllowance(uint64_t bytes);
  // The kernel is not used while a stream batcher's batches of it are late.
  // Then it rests, and for longer each time in a row.
  void KernelIsLate() { ++late_batchers_; }
  void LateKernelEnded(Instant now);
  void KernelWasOnTime() { late_in_a_row_ = 0; }

 private:
  const bool has_kernel_;
  const bool has_batch_call_;
  Instant rest_until_ = Instant::min();
  int late_batchers_ = 0;
  int late_in_a_row_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_ROUTE_CHOOSER_H_
