#include "berth/simulate.h"

#include "core/log.h"
#include "core/status_macros.h"
#include "workload/simulator.h"
#include "workload/traces/read_trace.h"

namespace berth {

absl::StatusOr<SimulateResult> Simulate(const std::string& trace_path,
                                        Policy& policy,
                                        const SimulateOptions& options) {
  BERTH_ASSIGN_OR_RETURN(const workload::Trace trace,
                         workload::ReadTraceFile(trace_path));
  if (trace.incomplete) {
    internal::Log(LogLevel::kWarning,
                  workload::IncompleteWarning(workload::TraceName(trace_path)));
  }
  BERTH_ASSIGN_OR_RETURN(const workload::Simulation run,
                         workload::RunSimulation(trace, policy, {options}));
  return SimulateResult{.placed = run.placed,
                        .rejected = run.rejected,
                        .left_out = trace.left_out,
                        .first_choice_refused = run.first_choice_refused,
                        .median_wait = absl::FromChrono(run.wait.median),
                        .p99_wait = absl::FromChrono(run.wait.p99),
                        .utilisation = run.utilisation,
                        .imbalance = run.imbalance,
                        .affinity_repeats = run.affinity_repeats,
                        .affinity_hits = run.affinity_hits,
                        .incomplete = trace.incomplete};
}

}  // namespace berth
