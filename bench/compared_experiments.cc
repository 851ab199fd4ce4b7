// The experiments of berth_bench_compared, which scripts/bench-compare.py
// builds against two revisions of the library. So they must reach the library
// through its public API only.

#include <cstddef>
#include <string>
#include <vector>

#include "bench/berth_copies.h"
#include "bench/experiment.h"
#include "bench/host_cost/null_gpu.h"
#include "core/status_macros.h"

// bench-compare.py has callgrind dump and reset its counts, for all threads, at
// each call of this function.
extern "C" [[gnu::noinline]] void MarkForCallgrind() { asm volatile(""); }

namespace berth::bench {
namespace {

// The same workload as in the small-copy rows.
constexpr size_t kBlocks = 1024;
constexpr Traffic kTraffic = {.in_flight = 256, .passes = 16};

// Reports how many copies were counted.
absl::Status CopyUnderCallgrind(const std::string& name,
                                const BerthCopies& copies,
                                const RowSink& report) {
  // The warm-up.
  BERTH_RETURN_IF_ERROR(copies.Send(kTraffic, 0));
  MarkForCallgrind();
  BERTH_RETURN_IF_ERROR(copies.Send(kTraffic, 0));
  MarkForCallgrind();
  report.Add(
      {.name = name, .unit = "copies", .berth = kBlocks * kTraffic.passes});
  return absl::OkStatus();
}

absl::Status OnCpu(const Settings& /*settings*/, const RowSink& report) {
  BERTH_ASSIGN_OR_RETURN(const Service service,
                         Service::Start({.devices = "cpu=1GiB"}));
  BERTH_ASSIGN_OR_RETURN(
      const BerthCopies copies,
      BerthCopies::Create(service, {.block_bytes = 64, .blocks = kBlocks},
                          kHostAccess));
  BERTH_RETURN_IF_ERROR(copies.ClearDestination());
  BERTH_RETURN_IF_ERROR(
      CopyUnderCallgrind("callgrind/cpu 64 B", copies, report));
  return copies.Check();
}

absl::Status OnCuda(const NullGpu& gpu) {
  BERTH_ASSIGN_OR_RETURN(
      const BerthCopies copies,
      gpu.CheckedCopies({.block_bytes = 4096, .blocks = kBlocks},
                        [](const BerthCopies& once) {
                          return once.Send({.in_flight = kTraffic.in_flight},
                                           0);
                        }));
  return CopyUnderCallgrind("callgrind/host-cost 4 KiB", copies, gpu.report);
}

std::vector<Experiment> CallgrindExperiments() {
  constexpr absl::Duration kBudget = absl::Seconds(120);
  return {{"callgrind/cpu", kBudget, OnCpu},
          OnNullGpu("callgrind/host-cost", kBudget, OnCuda)};
}

}  // namespace

std::vector<ExperimentGroup> ExperimentGroups() {
  return {CpuExperiments, HostCostExperiments, CallgrindExperiments};
}

}  // namespace berth::bench
