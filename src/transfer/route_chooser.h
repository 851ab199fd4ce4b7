#ifndef BERTH_TRANSFER_ROUTE_CHOOSER_H_
#define BERTH_TRANSFER_ROUTE_CHOOSER_H_

#include <cstddef>
#include <cstdint>

#include "backend/backend.h"
#include "berth/properties.h"
#include "core/clock.h"

namespace berth::internal {

// Chooses a batch's size and its route: one DMA call per piece, the driver's
// batched-copy call, or the copy kernel. docs/performance.md has measurements.
class RouteChooser {
 public:
  // The largest piece that the kernel moves faster than DMA.
  static constexpr uint64_t kKernelPieceBytes = uint64_t{256} << 10;

  struct Limits {
    size_t pieces;
    uint64_t bytes;
  };

  explicit RouteChooser(const Capabilities& capabilities,
                        bool has_copy_engines = true)
      : has_kernel_(capabilities.copy_kernel),
        has_batch_call_(capabilities.batch_copy),
        has_copy_engines_(has_copy_engines) {}

  // Without copy engines, nothing is faster than a late kernel.
  bool kernel_ready(Instant now) const {
    return has_kernel_ && ((late_batchers_ == 0 && now >= backoff_until_) ||
                           !has_copy_engines_);
  }

  // The limits for a batch whose first piece has `first_bytes`. `kernel` says
  // whether the copy kernel may be used.
  Limits LimitsFor(Direction direction, uint64_t first_bytes,
                   bool kernel) const;
  Route Choose(Direction direction, size_t pieces, uint64_t bytes,
               bool kernel) const;

  // The time after which a copy kernel counts as *late* (waiting for free SMs).
  static Clock::duration KernelAllowance(uint64_t bytes);
  // The copy kernel is not used while any stream has a late kernel batch, nor
  // for a back-off time afterwards that doubles with each late batch in a row.
  void KernelIsLate() { ++late_batchers_; }
  void LateKernelEnded(Instant now);
  void KernelWasOnTime() { late_in_a_row_ = 0; }

 private:
  const bool has_kernel_;
  const bool has_batch_call_;
  const bool has_copy_engines_;
  Instant backoff_until_ = Instant::min();
  int late_batchers_ = 0;
  int late_in_a_row_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_ROUTE_CHOOSER_H_
