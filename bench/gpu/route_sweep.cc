// Times the three ways to submit a batch (a loop of copies, cuMemcpyBatchAsync
// and the copy kernel). RouteChooser's thresholds are set from these results.

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "backend/backend.h"
#include "backend/registry.h"
#include "bench/berth_copies.h"
#include "bench/gpu/rig.h"
#include "bench/measure.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "transfer/route_chooser.h"

namespace berth::bench {
namespace {

using internal::Batch;
using internal::Route;

constexpr std::array kRoutes = {Route::kLoop, Route::kBatchCall,
                                Route::kKernel};

// Microseconds, indexed by Route. Infinite for a route that the GPU lacks.
using RouteTimes = std::array<double, kRoutes.size()>;

class RouteSweep {
 public:
  RouteSweep(const Rig& rig, const Capabilities& capabilities,
             internal::CopyQueue& queue)
      : rig_(rig), capabilities_(capabilities), queue_(queue) {}

  // Reports the piece count at which Berth's route is furthest from the best.
  absl::Status Run(Direction direction, size_t piece_bytes) const {
    Row row = {.name = absl::StrFormat("gpu/routes %s %s",
                                       internal::FormatSize(piece_bytes),
                                       NameOf(direction)),
               .unit = "us",
               .note = "pieces: loop/batch/kernel us"};
    for (const size_t pieces : rig_.settings.Scale<std::vector<size_t>>(
             {1, 2, 4, 8, 16, 64, 200, Batch::kMaxKernelPieces}, {8})) {
      const CopyShape shape = {direction, piece_bytes, pieces};
      if (shape.bytes() > Batch::kMaxKernelBytes) break;
      BERTH_ASSIGN_OR_RETURN(const RouteTimes times, TimeRoutes(shape));
      absl::StrAppendFormat(&row.note, "; %d: %.1f/%.1f/%.1f", pieces, times[0],
                            times[1], times[2]);
      const Route choice = internal::RouteChooser(capabilities_)
                               .Choose(direction, pieces, shape.bytes(),
                                       capabilities_.copy_kernel);
      const double chosen = times[static_cast<size_t>(choice)];
      const double best = *std::min_element(times.begin(), times.end());
      if (chosen / best > row.ratio().value_or(0)) {
        row.berth = chosen;
        row.peer = {absl::StrFormat("best route for %d", pieces), best};
      }
    }
    rig_.report.Add(row);
    return absl::OkStatus();
  }

 private:
  // Checked here, because a queue silently replaces a route that it lacks.
  bool Has(Route route) const {
    return route == Route::kLoop ||
           (route == Route::kKernel ? capabilities_.copy_kernel
                                    : capabilities_.batch_copy);
  }

  absl::StatusOr<RouteTimes> TimeRoutes(const CopyShape& shape) const {
    BERTH_ASSIGN_OR_RETURN(const BerthCopies copies,
                           BerthCopies::Create(rig_.service, shape, rig_.gpu));
    std::vector<internal::Piece> pieces(shape.blocks);
    for (size_t i = 0; i < pieces.size(); ++i) pieces[i] = copies.piece(i);
    RouteTimes times;
    times.fill(std::numeric_limits<double>::infinity());
    for (const Route route : kRoutes) {
      if (!Has(route)) continue;
      BERTH_ASSIGN_OR_RETURN(
          times[static_cast<size_t>(route)],
          CheckedMedian(rig_.settings, {&copies}, [&] {
            return TimeBatch({shape.direction, route, pieces});
          }));
    }
    return times;
  }

  // Microseconds from submitting `batch` to an idle queue until it is retired.
  absl::StatusOr<double> TimeBatch(const Batch& batch) const {
    const Stopwatch watch;
    const absl::Status submitted = queue_.Submit(batch);
    for (size_t retired = 0; retired == 0;) {
      BERTH_ASSIGN_OR_RETURN(retired, queue_.Retire());
    }
    BERTH_RETURN_IF_ERROR(submitted);
    return watch.seconds() / kMicro;
  }

  const Rig& rig_;
  const Capabilities capabilities_;
  internal::CopyQueue& queue_;
};

}  // namespace

absl::Status SweepRoutes(const Rig& rig) {
  BERTH_ASSIGN_OR_RETURN(const auto* cuda, internal::FindBackend("cuda"));
  internal::Backend* const backend = cuda->backend.get();
  BERTH_ASSIGN_OR_RETURN(const auto processors,
                         backend->Open({&rig.settings.gpu, 1}, {}));
  internal::Processor& processor = *processors.front();
  processor.BindThisThread();
  const Capabilities& capabilities = processor.properties().capabilities;
  BERTH_ASSIGN_OR_RETURN(
      const auto queue,
      processor.CreateQueue({.kernel = capabilities.copy_kernel}));
  const RouteSweep sweep(rig, capabilities, *queue);
  for (const Direction direction : kBothDirections) {
    for (const size_t kib : rig.settings.Scale<std::vector<size_t>>(
             {1, 4, 8, 16, 32, 64, 256, 1024}, {4})) {
      BERTH_RETURN_IF_ERROR(sweep.Run(direction, kib * internal::kKiB));
    }
  }
  return absl::OkStatus();
}

}  // namespace berth::bench
