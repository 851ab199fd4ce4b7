#include "berth/simulate.h"

#include <filesystem>
#include <utility>

#include "core/log.h"
#include "core/status_macros.h"
#include "workload/simulator.h"
#include "workload/sweep.h"
#include "workload/traces/read_trace.h"

namespace berth {
namespace {

absl::StatusOr<workload::Trace> ReadAndWarn(const std::string& path,
                                            const std::string& columns) {
  BERTH_ASSIGN_OR_RETURN(workload::Trace trace,
                         workload::ReadTraceFile(path, {}, columns));
  if (trace.incomplete) {
    internal::Log(LogLevel::kWarning,
                  workload::IncompleteWarning(workload::TraceName(path)));
  }
  return trace;
}

SimulateResult ResultOf(const workload::Trace& trace,
                        const workload::Simulation& run) {
  return {.placed = run.placed,
          .rejected = run.rejected,
          .left_out = trace.left_out,
          .first_choice_refused = run.first_choice_refused,
          .median_wait = absl::FromChrono(run.wait.median),
          .p99_wait = absl::FromChrono(run.wait.p99),
          .utilisation = run.utilisation,
          .imbalance = run.imbalance,
          .affinity_repeats = run.affinity_repeats,
          .affinity_hits = run.affinity_hits,
          .incomplete = trace.incomplete,
          .format = trace.format,
          .time_unit = trace.time_unit,
          .trace_span = absl::FromChrono(trace.span())};
}

}  // namespace

absl::StatusOr<SimulateResult> Simulate(const std::string& trace_path,
                                        Policy& policy,
                                        const SimulateOptions& options) {
  BERTH_ASSIGN_OR_RETURN(const workload::Trace trace,
                         ReadAndWarn(trace_path, options.columns));
  BERTH_ASSIGN_OR_RETURN(const workload::Simulation run,
                         workload::RunSimulation(trace, policy, {options}));
  return ResultOf(trace, run);
}

absl::StatusOr<std::vector<SweepRow>> Sweep(
    const std::string& trace_path, const std::vector<SweepPolicy>& policies,
    const SweepOptions& options) {
  BERTH_RETURN_IF_ERROR(workload::CheckSweep(trace_path, policies, options));
  BERTH_ASSIGN_OR_RETURN(workload::Trace trace,
                         ReadAndWarn(trace_path, options.columns));
  // The folder means nothing to a report's readers, and may be a temporary one.
  const std::string name =
      workload::TraceName(std::filesystem::path(trace_path).filename());
  BERTH_ASSIGN_OR_RETURN(
      const workload::SimulateReport report,
      workload::RunSweep(name, std::move(trace), policies, options));
  std::vector<SweepRow> rows;
  rows.reserve(report.runs.size());
  for (const auto& [policy, settings, simulation] : report.runs)
    rows.push_back({policy, settings.options, settings.seed,
                    ResultOf(report.trace, simulation)});
  return rows;
}

}  // namespace berth
