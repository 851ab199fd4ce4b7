#include "cli/commands.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "berth/berth.h"
#include "cli/console.h"
#include "cli/figures.h"
#include "cli/output.h"
#include "cli/replace_file.h"
#include "cli/results.h"
#include "core/status_macros.h"
#include "workload/model_fleet.h"
#include "workload/simulator.h"
#include "workload/traces/read_trace.h"
#include "workload/traces/text.h"

namespace berth::cli {
namespace {

absl::StatusOr<Service> StartService(const SharedFlags& flags) {
  BERTH_ASSIGN_OR_RETURN(Service service, Service::Start(flags.service));
  ReportFallback(service.fallback_reason());
  return service;
}

// Warns on standard error if the trace is incomplete or lines were skipped.
void ReportOmissions(absl::string_view name, const workload::Trace& trace) {
  if (trace.incomplete) PrintMessage(workload::IncompleteWarning(name));
  if (const uint64_t titles = trace.title_lines; titles > 0) {
    PrintMessage(absl::StrFormat("%s: skipped %d line%s of text above the data",
                                 name, titles, titles == 1 ? "" : "s"));
  }
  if (const uint64_t rows = trace.left_out; rows > 0) {
    PrintMessage(absl::StrFormat("%s: left out %d row%s with no GPU", name,
                                 rows, rows == 1 ? "" : "s"));
  }
}

struct NamedPolicy {
  std::string name;
  workload::PolicySetup setup;
};

absl::StatusOr<std::vector<std::string>> PolicyNames(
    const SimulateCommand& command) {
  const std::string list = command.policies.value_or(
      command.nodes == 0 ? SimulateCommand::kAllPolicies
                         : SimulateCommand::kClusterPolicies);
  std::vector<std::string> names;
  for (absl::string_view name : absl::StrSplit(list, ',')) {
    name = absl::StripAsciiWhitespace(name);
    if (std::count(names.begin(), names.end(), name) > 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("--policy has ", workload::Quote(name), " twice"));
    }
    names.emplace_back(name);
  }
  return names;
}

absl::StatusOr<std::vector<NamedPolicy>> MakePolicies(
    const SimulateCommand& command) {
  BERTH_ASSIGN_OR_RETURN(const auto names, PolicyNames(command));
  std::vector<NamedPolicy> all;
  for (const std::string& name : names) {
    BERTH_ASSIGN_OR_RETURN(workload::PolicySetup setup,
                           workload::MakePolicySetup(name, command.seed));
    all.push_back({name, std::move(setup)});
  }
  return all;
}

absl::Status CheckReportIsNotTrace(const SimulateCommand& command) {
  if (!command.report_path) return absl::OkStatus();
  const std::string trace = command.path == "-" ? "/dev/stdin" : command.path;
  std::error_code ignored;
  // Make the path absolute, or ReadTraceFile would take "-" for standard input.
  const std::filesystem::path report =
      std::filesystem::absolute(*command.report_path, ignored);
  if (std::filesystem::equivalent(trace, report, ignored)) {
    return absl::InvalidArgumentError("--report would overwrite the trace");
  }
  // A piped trace has no path to compare, so refuse to overwrite any trace.
  if (std::filesystem::is_regular_file(report, ignored) &&
      workload::ReadTraceFile(report, command.tokens).ok()) {
    return absl::InvalidArgumentError(absl::StrCat("--report would overwrite ",
                                                   *command.report_path,
                                                   ", which is a trace"));
  }
  return absl::OkStatus();
}

absl::Status SimulateEach(const std::vector<NamedPolicy>& policies,
                          size_t timeline_points, SimulateReport& report) {
  ProgressBar bar("simulating");
  for (const auto& [name, setup] : policies) {
    bar.Update(report.runs.size(), policies.size());
    BERTH_ASSIGN_OR_RETURN(
        workload::Simulation simulation,
        workload::RunSimulation(
            report.trace, *setup.policy,
            {report.options, setup.polling, timeline_points}));
    report.runs.push_back({name, std::move(simulation)});
  }
  return absl::OkStatus();
}

absl::Status SimulateNodes(const SimulateCommand& command) {
  ClusterReport report = {.name = workload::TraceName(command.path)};
  BERTH_ASSIGN_OR_RETURN(const auto names, PolicyNames(command));
  for (const std::string& policy : names) {
    for (const uint64_t placers : command.placers) {
      report.runs.push_back({{command.options, command.nodes, placers,
                              command.latency, policy, command.seed}});
      BERTH_RETURN_IF_ERROR(
          workload::CheckScenario(report.runs.back().scenario));
    }
  }
  BERTH_ASSIGN_OR_RETURN(report.trace,
                         workload::ReadTraceFile(command.path, command.tokens));
  ReportOmissions(report.name, report.trace);
  {
    ProgressBar bar("simulating");
    uint64_t done = 0;
    for (ClusterReport::Run& run : report.runs) {
      bar.Update(done++, report.runs.size());
      BERTH_ASSIGN_OR_RETURN(run.simulation, workload::SimulateCluster(
                                                 report.trace, run.scenario));
    }
  }
  if (command.csv) return PrintResult(ToCsv(report));
  return PrintResult(command.json ? ToJson(report) : ToText(report));
}

// Lists the devices of the nodes that answer, then fails if any node did not.
absl::Status ListNodesDevices(const SharedFlags& flags) {
  BERTH_ASSIGN_OR_RETURN(const Cluster cluster,
                         Connect(flags.connect, flags.service));
  BERTH_ASSIGN_OR_RETURN(const auto nodes, cluster.Stats().Get());
  DevicesResult result = {.policy = flags.service.policy};
  std::vector<std::string> failures;
  for (const NodeStats& node : nodes) {
    if (!node.status.ok()) {
      failures.push_back(
          absl::StrCat("node ", node.address, ": ", node.status.message()));
    }
    for (const RemoteDevice& device : node.devices) {
      result.devices.push_back({device.properties, device.load, node.address});
    }
  }
  BERTH_RETURN_IF_ERROR(
      PrintResult(flags.json ? ToJson(result) : ToText(result)));
  if (failures.empty()) return absl::OkStatus();
  return absl::UnavailableError(absl::StrJoin(failures, "; "));
}

template <typename Fleet>
absl::StatusOr<workload::ReplayReport> ReplayWithProgress(
    const absl::StatusOr<Fleet>& fleet, const ReplayResult& input,
    workload::ReplayOptions options) {
  BERTH_RETURN_IF_ERROR(fleet.status());
  ReportOmissions(input.name, input.trace);
  ProgressBar bar("replaying");
  options.on_progress = [&bar](uint64_t done, uint64_t total) {
    bar.Update(done, total);
  };
  absl::StatusOr<workload::ReplayReport> report =
      workload::Replay(*fleet, input.trace, options);
  if (report.ok()) return report;
  // The input was valid, so this must not exit with the status for bad usage.
  return absl::AbortedError(
      absl::StrCat("the replay failed: ", report.status().message()));
}

// Warns if --speed is so high that allocation latency distorts the load. With
// --wait that latency lengthens every request, and does not show as lag.
void WarnIfTooFast(const workload::ReplayOptions& options,
                   const ReplayResult& result) {
  if (!options.speed || result.trace.requests.empty()) return;
  double total_seconds = 0;
  for (const workload::TraceRequest& request : result.trace.requests) {
    total_seconds += Seconds(request.duration);
  }
  const double mean_seconds =
      total_seconds / static_cast<double>(result.trace.requests.size()) /
      *options.speed;
  const double latency = Seconds(result.report.latency.median);
  if (latency < mean_seconds / 10) return;
  PrintMessage(
      absl::StrFormat("a request lasts %.3g s on average at this speed, and "
                      "the median allocation took %.3g s; unless that was "
                      "a wait for memory, the load was not the trace's",
                      mean_seconds, latency));
}

absl::Status CheckNoMismatch(const ReplayResult& result) {
  const workload::Verification& verification = result.report.verification;
  if (!verification.first_mismatch) return absl::OkStatus();
  const workload::Mismatch& first = *verification.first_mismatch;
  return absl::DataLossError(absl::StrFormat(
      "%s:%d: byte %d of this request came back wrong from device %d; %d of %d "
      "buffers mismatched",
      result.name, result.trace.requests[first.id].line, first.offset,
      first.device, verification.mismatches, result.report.placed));
}

}  // namespace

absl::Status Run(const PrintCommand& command) {
  return PrintResult(command.text);
}

absl::Status Run(const DevicesCommand& command) {
  if (command.shared.connect.addresses) return ListNodesDevices(command.shared);
  BERTH_ASSIGN_OR_RETURN(const Service service, StartService(command.shared));
  DevicesResult result = {.policy = command.shared.service.policy,
                          .fallback_reason = service.fallback_reason(),
                          .backends = Accelerator::All()};
  for (int i = 0; i < service.device_count(); ++i) {
    const Device device = service.device(i);
    BERTH_ASSIGN_OR_RETURN(const DeviceLoad load, device.Stats().Get());
    result.devices.push_back({device.properties(), load});
  }
  return PrintResult(command.shared.json ? ToJson(result) : ToText(result));
}

absl::Status Run(const ReplayCommand& command) {
  ReplayResult result = {.name = workload::TraceName(command.path),
                         .policy = command.shared.service.policy};
  BERTH_ASSIGN_OR_RETURN(result.trace,
                         workload::ReadTraceFile(command.path, command.tokens));
  // Let every request of the trace wait, so that the queue limit rejects none.
  SharedFlags flags = command.shared;
  size_t& max_waiting = flags.service.max_waiting_requests;
  max_waiting = std::max(max_waiting, result.trace.requests.size());
  BERTH_ASSIGN_OR_RETURN(
      result.report,
      flags.connect.addresses
          ? ReplayWithProgress(Connect(flags.connect, flags.service), result,
                               command.options)
          : ReplayWithProgress(StartService(flags), result, command.options));
  BERTH_RETURN_IF_ERROR(
      PrintResult(command.shared.json ? ToJson(result) : ToText(result)));
  WarnIfTooFast(command.options, result);
  return CheckNoMismatch(result);
}

absl::Status Run(const SimulateCommand& command) {
  if (command.nodes > 0) return SimulateNodes(command);
  // The flags are checked first, as a trace can take long to read.
  BERTH_ASSIGN_OR_RETURN(const auto policies, MakePolicies(command));
  BERTH_RETURN_IF_ERROR(
      workload::MakeModelFleet(command.options.devices).status());
  BERTH_RETURN_IF_ERROR(CheckReportIsNotTrace(command));

  SimulateReport report = {.name = workload::TraceName(command.path),
                           .options = command.options,
                           .seed = command.seed};
  BERTH_ASSIGN_OR_RETURN(report.trace,
                         workload::ReadTraceFile(command.path, command.tokens));
  ReportOmissions(report.name, report.trace);
  BERTH_RETURN_IF_ERROR(
      SimulateEach(policies, command.report_path ? kChartPoints : 0, report));
  if (command.report_path) {
    BERTH_RETURN_IF_ERROR(ReplaceFile(*command.report_path, ToHtml(report)));
  }
  if (command.csv) return PrintResult(ToCsv(report));
  return PrintResult(command.json ? ToJson(report) : ToText(report));
}

absl::Status Run(const GenerateCommand& command) {
  workload::GenerateTrace(command.options, std::cout);
  return FlushResults();
}

}  // namespace berth::cli
