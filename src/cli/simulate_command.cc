#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/output.h"
#include "core/status_macros.h"
#include "workload/report/csv_report.h"
#include "workload/sweep.h"
#include "workload/traces/read_trace.h"

namespace berth::cli {
namespace {

std::vector<SweepPolicy> PoliciesOf(const SimulateCommand& command) {
  const std::string list = command.policies.value_or(
      command.nodes == 0 ? SimulateCommand::kAllPolicies
                         : SimulateCommand::kClusterPolicies);
  std::vector<SweepPolicy> policies;
  for (const absl::string_view name : absl::StrSplit(list, ','))
    policies.push_back({std::string{absl::StripAsciiWhitespace(name)}});
  return policies;
}

absl::StatusOr<workload::Trace> ReadSimulatedTrace(
    const SimulateCommand& command) {
  BERTH_ASSIGN_OR_RETURN(workload::Trace trace,
                         workload::ReadTraceFile(command.path, command.tokens,
                                                 command.options.columns));
  ReportOmissions(workload::TraceName(command.path), trace);
  return trace;
}

absl::StatusOr<SimulateReport> SimulateDevices(
    const SimulateCommand& command, const std::vector<SweepPolicy>& policies) {
  BERTH_ASSIGN_OR_RETURN(workload::Trace trace, ReadSimulatedTrace(command));
  ProgressBar bar("simulating");
  return workload::RunSweep(
      workload::TraceName(command.path), std::move(trace), policies,
      command.options,
      [&bar](size_t done, size_t total) { bar.Update(done, total); });
}

absl::StatusOr<ClusterReport> SimulateNodes(
    const SimulateCommand& command, const std::vector<SweepPolicy>& policies) {
  ClusterReport report = {workload::TraceName(command.path), command.options};
  for (const auto& [options, seed] : workload::Combinations(command.options)) {
    for (const SweepPolicy& policy : policies) {
      for (const uint64_t placers : command.placers) {
        report.runs.push_back({{options, command.nodes, placers,
                                command.latency, policy.name, seed}});
        BERTH_RETURN_IF_ERROR(
            workload::CheckScenario(report.runs.back().scenario));
      }
    }
  }
  BERTH_ASSIGN_OR_RETURN(report.trace, ReadSimulatedTrace(command));
  ProgressBar bar("simulating");
  uint64_t done = 0;
  for (ClusterReport::Run& run : report.runs) {
    bar.Update(done++, report.runs.size());
    BERTH_ASSIGN_OR_RETURN(
        run.simulation, workload::SimulateCluster(report.trace, run.scenario));
  }
  return report;
}

template <typename Report>
absl::Status PrintReport(const SimulateCommand& command,
                         const absl::StatusOr<Report>& report) {
  BERTH_RETURN_IF_ERROR(report.status());
  if (command.csv) return PrintResult(ToCsv(*report));
  return PrintResult(command.json ? ToJson(*report) : ToText(*report));
}

}  // namespace

absl::Status Run(const SimulateCommand& command) {
  const std::vector<SweepPolicy> policies = PoliciesOf(command);
  // The flags are checked first, as a trace can take long to read.
  BERTH_RETURN_IF_ERROR(
      workload::CheckSweep(command.path, policies, command.options));
  return command.nodes > 0
             ? PrintReport(command, SimulateNodes(command, policies))
             : PrintReport(command, SimulateDevices(command, policies));
}

}  // namespace berth::cli
