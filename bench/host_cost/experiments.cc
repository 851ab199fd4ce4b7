// What the cuda back end costs on the host, over a driver whose calls cost
// nothing. These are not the figures of any GPU.

#include <atomic>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "bench/caf_peer.h"
#include "bench/experiment.h"
#include "bench/heap_allocations.h"
#include "bench/host_cost/null_gpu.h"
#include "bench/host_cost/shared_writes.h"
#include "bench/measure.h"
#include "bench/team.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

constexpr size_t kBlockBytes = 4096;
constexpr size_t kBlocksPerCaller = 1024;
constexpr size_t kInFlight = 256;

absl::Status ReportSmallCopy(const NullGpu& gpu, const std::string& name,
                             size_t callers, Target target) {
  const CopyShape shape = {.block_bytes = kBlockBytes,
                           .blocks = callers * kBlocksPerCaller};
  Traffic traffic = {.threads = callers, .in_flight = kInFlight};
  ThreadTeam team(callers);
  const auto time = [&](const BerthCopies& copies) {
    return team.Time(
        [&](size_t caller) { return copies.Send(traffic, caller); });
  };
  BERTH_ASSIGN_OR_RETURN(const BerthCopies copies,
                         gpu.CheckedCopies(shape, [&](const BerthCopies& once) {
                           return time(once).status();
                         }));
  traffic.passes = gpu.settings.Scale<size_t>(64 / callers, 1);
  const size_t count = shape.blocks * traffic.passes;

  std::atomic<size_t> calls = 0;
  {
    // Counts the driver calls, in a run that is also the warm-up.
    const ScopedCopyHook hook(gpu.driver, [&] { ++calls; });
    BERTH_RETURN_IF_ERROR(time(copies).status());
  }
  BERTH_ASSIGN_OR_RETURN(const Peer message, BareMessage(gpu.settings));
  BERTH_ASSIGN_OR_RETURN(const double seconds,
                         Median(gpu.settings, [&] { return time(copies); }));
  gpu.report.Add({.name = name,
                  .unit = "ns",
                  .berth = Divide(seconds, count) / kNano,
                  .peer = message,
                  .target = target,
                  .note = absl::StrFormat("%.1f copies for each driver call",
                                          Divide(count, calls.load()))});
  return absl::OkStatus();
}

absl::Status SmallCopies(const NullGpu& gpu) {
  const std::string name = "host-cost/small-copy 4 KiB";
  BERTH_RETURN_IF_ERROR(ReportSmallCopy(gpu, name, 1, AtMost(1.5)));
  return ReportSmallCopy(gpu, name + ", 8 callers", 8, {});
}

absl::Status HeapAllocations(const NullGpu& gpu) {
  BERTH_ASSIGN_OR_RETURN(
      const BerthCopies copies,
      gpu.CheckedCopies(
          {.block_bytes = kBlockBytes, .blocks = kBlocksPerCaller},
          [](const BerthCopies& once) {
            return once.Send({.in_flight = kInFlight}, 0);
          }));
  BERTH_ASSIGN_OR_RETURN(const Row row,
                         HeapAllocationsRow("host-cost/heap-allocations 4 KiB",
                                            gpu.settings, copies));
  gpu.report.Add(row);
  return absl::OkStatus();
}

using ListBuilder = CopyList (BerthCopies::*)() const;

// Lists follow each other without a pause, as in the gpu/copy-many rows.
absl::Status ReportList(const NullGpu& gpu, const std::string& name,
                        ListBuilder build) {
  BERTH_ASSIGN_OR_RETURN(
      const BerthCopies copies,
      gpu.CheckedCopies({.block_bytes = kBlockBytes,
                         .blocks = gpu.settings.Scale<size_t>(10'000, 500)},
                        [&](const BerthCopies& once) {
                          return gpu.service.CopyMany((once.*build)()).Get();
                        }));
  const Stopwatch clock;
  // Zero until the list's first driver call.
  std::atomic<double> first_call = 0;
  const ScopedCopyHook hook(gpu.driver, [&] {
    if (first_call == 0) first_call = clock.seconds();
  });
  std::vector<double> to_build;
  std::vector<double> to_first_call;
  std::vector<double> to_reply;
  for (int left = gpu.settings.Scale(201, 3); left > 0; --left) {
    first_call = 0;
    const double start = clock.seconds();
    CopyList list = (copies.*build)();
    const double built = clock.seconds();
    BERTH_RETURN_IF_ERROR(gpu.service.CopyMany(std::move(list)).Get());
    to_reply.push_back(clock.seconds() - built);
    if (first_call == 0) return absl::InternalError("no driver call was made");
    to_first_call.push_back(first_call - built);
    to_build.push_back(built - start);
  }
  for (const auto& [what, samples] :
       {std::pair("to first driver call", to_first_call),
        std::pair("to reply", to_reply),
        std::pair("building the list", to_build)}) {
    gpu.report.Add({.name = absl::StrCat(name, ", ", what),
                    .unit = "us",
                    .berth = Quantile(samples, 0.5) / kMicro});
  }
  return absl::OkStatus();
}

absl::Status Lists(const NullGpu& gpu) {
  BERTH_RETURN_IF_ERROR(ReportList(gpu, "host-cost/copy-many AddBlocks",
                                   &BerthCopies::ListByBlocks));
  return ReportList(gpu, "host-cost/copy-many Add",
                    &BerthCopies::ListByEntries);
}

}  // namespace

std::vector<Experiment> HostCostExperiments() {
  constexpr absl::Duration kBudget = absl::Seconds(30);
  std::vector<Experiment> experiments = {
      OnNullGpu("host-cost/small-copy", kBudget, SmallCopies),
      OnNullGpu("host-cost/heap-allocations", kBudget, HeapAllocations),
      OnNullGpu("host-cost/copy-many", kBudget, Lists),
  };
#if defined(__x86_64__)
  experiments.push_back(OnNullGpu("host-cost/shared-atomic-writes", 4 * kBudget,
                                  CountSharedWrites));
#endif
  return experiments;
}

}  // namespace berth::bench
