#include "workload/sweep.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/status_macros.h"
#include "core/user_code.h"
#include "workload/model_fleet.h"
#include "workload/report/csv_report.h"
#include "workload/report/html_report.h"
#include "workload/report/replace_file.h"
#include "workload/simulator.h"
#include "workload/traces/read_trace.h"
#include "workload/traces/text.h"

namespace berth::workload {
namespace {

absl::Status CheckPolicies(const std::vector<SweepPolicy>& policies) {
  std::set<std::string> names;
  for (const SweepPolicy& policy : policies) {
    if (!names.insert(policy.name).second) {
      return absl::InvalidArgumentError(
          absl::StrCat("the policy ", Quote(policy.name), " is given twice"));
    }
    if (!policy.make)
      BERTH_RETURN_IF_ERROR(MakePolicySetup(policy.name, 1).status());
  }
  return absl::OkStatus();
}

template <typename T>
absl::Status CheckNoRepeats(const char* what, std::vector<T> values) {
  std::ranges::sort(values);
  if (std::ranges::adjacent_find(values) == values.end())
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("a ", what, " is given twice"));
}

absl::Status CheckSettings(size_t policies, const SweepOptions& options) {
  double runs = 1;
  for (const size_t count :
       {policies, options.load_factors.size(), options.snapshot_delays.size(),
        options.waits.size(), options.seeds.size()}) {
    runs *= static_cast<double>(count);
  }
  if (runs == 0 || runs > kMaxSweepRuns) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "the policies and settings make %.0f runs, and must make from 1 to %d",
        runs, kMaxSweepRuns));
  }
  for (const RunSettings& settings : Combinations(options))
    BERTH_RETURN_IF_ERROR(CheckOptions(settings.options));
  BERTH_RETURN_IF_ERROR(CheckNoRepeats("load factor", options.load_factors));
  BERTH_RETURN_IF_ERROR(
      CheckNoRepeats("snapshot delay", options.snapshot_delays));
  BERTH_RETURN_IF_ERROR(CheckNoRepeats("wait", options.waits));
  BERTH_RETURN_IF_ERROR(CheckNoRepeats("seed", options.seeds));
  return MakeModelFleet(options.devices).status();
}

absl::Status CheckOutputs(const std::string& trace_path,
                          const SweepOptions& options) {
  namespace fs = std::filesystem;
  const fs::path trace = trace_path == "-" ? "/dev/stdin" : trace_path;
  std::set<fs::path> outputs;
  for (const std::string& given :
       {options.report_path, options.timeline_path, options.decisions_path}) {
    if (given.empty()) continue;
    std::error_code ignored;
    // Make the path absolute, or ReadTraceFile would take "-" for standard
    // input.
    const fs::path path = fs::absolute(given, ignored);
    if (!fs::is_directory(path.parent_path(), ignored))
      return absl::DataLossError(
          absl::StrCat(given, ": cannot write: there is no such folder"));
    const bool is_file = fs::is_regular_file(path, ignored);
    // A piped trace has no path to compare, so refuse to overwrite any trace.
    if (fs::equivalent(trace, path, ignored) ||
        (is_file && (ReadTraceFile(path).ok() ||
                     ReadTraceFile(path, {}, options.columns).ok()))) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the output would overwrite ", given, ", which is a trace"));
    }
    if ((is_file || !fs::exists(path, ignored)) &&
        !outputs.insert(fs::weakly_canonical(path, ignored)).second) {
      return absl::InvalidArgumentError(
          absl::StrCat("two outputs would both be written to ", given));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<PolicySetup> SetUp(const SweepPolicy& policy, uint64_t seed) {
  if (!policy.make) return MakePolicySetup(policy.name, seed);
  PolicySetup setup;
  BERTH_RETURN_IF_ERROR(internal::CatchAsStatus("making the policy", [&] {
    setup.policy = policy.make(seed);
    return absl::OkStatus();
  }));
  if (setup.policy != nullptr) return setup;
  return absl::InvalidArgumentError(
      absl::StrCat("`make` returned null for the policy ", Quote(policy.name)));
}

}  // namespace

absl::Status CheckSweep(const std::string& trace_path,
                        const std::vector<SweepPolicy>& policies,
                        const SweepOptions& options) {
  BERTH_RETURN_IF_ERROR(CheckPolicies(policies));
  BERTH_RETURN_IF_ERROR(CheckSettings(policies.size(), options));
  return CheckOutputs(trace_path, options);
}

std::vector<RunSettings> Combinations(const SweepOptions& options) {
  std::vector<RunSettings> all;
  for (const double load_factor : options.load_factors) {
    for (const absl::Duration delay : options.snapshot_delays) {
      for (const absl::Duration wait : options.waits) {
        for (const uint64_t seed : options.seeds)
          all.push_back(
              {{options.devices, load_factor, delay, wait, options.columns},
               seed});
      }
    }
  }
  return all;
}

absl::StatusOr<SimulateReport> RunSweep(
    std::string name, Trace trace, const std::vector<SweepPolicy>& policies,
    const SweepOptions& options,
    const std::function<void(size_t done, size_t total)>& on_progress) {
  SimulateReport report = {std::move(name), options, std::move(trace)};
  const bool wants_timeline = !options.timeline_path.empty();
  const bool wants_decisions = !options.decisions_path.empty();
  std::string timeline = TimelineHeader();
  std::string decisions = DecisionsHeader();
  const std::vector<RunSettings> combinations = Combinations(options);
  for (const RunSettings& settings : combinations) {
    const bool is_drawn = report.runs.empty() && !options.report_path.empty();
    for (const SweepPolicy& policy : policies) {
      if (on_progress)
        on_progress(report.runs.size(), combinations.size() * policies.size());
      BERTH_ASSIGN_OR_RETURN(const PolicySetup setup,
                             SetUp(policy, settings.seed));
      BERTH_ASSIGN_OR_RETURN(
          Simulation simulation,
          RunSimulation(report.trace, *setup.policy,
                        {settings.options, setup.polling,
                         is_drawn || wants_timeline, wants_decisions}));
      SimulateReport::Run run = {policy.name, settings, std::move(simulation)};
      if (wants_timeline) AppendTimeline(run, timeline);
      if (wants_decisions) AppendDecisions(report.trace, run, decisions);
      // Or a long sweep would hold every request of every run.
      run.simulation.decisions = std::vector<RequestDecision>();
      run.simulation.device_of = std::vector<int16_t>();
      if (!is_drawn) run.simulation.timeline = Timeline();
      report.runs.push_back(std::move(run));
    }
  }
  if (!options.report_path.empty())
    BERTH_RETURN_IF_ERROR(ReplaceFile(options.report_path, ToHtml(report)));
  if (wants_timeline)
    BERTH_RETURN_IF_ERROR(ReplaceFile(options.timeline_path, timeline));
  if (wants_decisions)
    BERTH_RETURN_IF_ERROR(ReplaceFile(options.decisions_path, decisions));
  return report;
}

}  // namespace berth::workload
