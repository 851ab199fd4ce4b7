// Simulates several policies with several settings, and writes the reports.

#ifndef BERTH_WORKLOAD_SWEEP_H_
#define BERTH_WORKLOAD_SWEEP_H_

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "berth/simulate.h"
#include "workload/report/results.h"
#include "workload/traces/trace.h"

namespace berth::workload {

inline constexpr size_t kMaxSweepRuns = 100'000;

// InvalidArgument for a bad policy or setting, too many runs, or an output path
// that would overwrite a trace. DataLoss if an output's folder is missing. It
// does not read the trace at `trace_path`.
absl::Status CheckSweep(const std::string& trace_path,
                        const std::vector<SweepPolicy>& policies,
                        const SweepOptions& options);

// Seeds vary fastest, then waits, delays and load factors.
std::vector<RunSettings> Combinations(const SweepOptions& options);

// Requires that CheckSweep has passed. `on_progress` may be null.
absl::StatusOr<SimulateReport> RunSweep(
    std::string name, Trace trace, const std::vector<SweepPolicy>& policies,
    const SweepOptions& options,
    const std::function<void(size_t done, size_t total)>& on_progress =
        nullptr);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_SWEEP_H_
