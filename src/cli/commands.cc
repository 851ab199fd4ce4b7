#include "cli/commands.h"

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "berth/berth.h"
#include "cli/console.h"
#include "cli/output.h"
#include "cli/results.h"
#include "core/status_macros.h"
#include "workload/report/figures.h"
#include "workload/traces/read_trace.h"

namespace berth::cli {
namespace {

absl::StatusOr<Service> StartService(const SharedFlags& flags) {
  BERTH_ASSIGN_OR_RETURN(Service service, Service::Start(flags.service));
  ReportFallback(service.fallback_reason());
  return service;
}

// Lists the devices of the nodes that answer, then fails if any node did not.
absl::Status ListNodesDevices(const SharedFlags& flags) {
  BERTH_ASSIGN_OR_RETURN(const Cluster cluster,
                         Connect(flags.connect, flags.service));
  BERTH_ASSIGN_OR_RETURN(const auto nodes, cluster.Stats().Get());
  DevicesResult result = {.policy = flags.service.policy};
  for (const NodeStats& node : nodes) {
    for (const RemoteDevice& device : node.devices) {
      result.devices.push_back({device.properties, device.load, node.address});
    }
  }
  BERTH_RETURN_IF_ERROR(
      PrintResult(flags.json ? ToJson(result) : ToText(result)));
  return CheckAllAnswered(nodes);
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
    total_seconds += workload::Seconds(request.duration);
  }
  const double mean_seconds =
      total_seconds / static_cast<double>(result.trace.requests.size()) /
      *options.speed;
  const double latency = workload::Seconds(result.report.latency.median);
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
  BERTH_ASSIGN_OR_RETURN(
      result.trace,
      workload::ReadTraceFile(command.path, command.tokens, command.columns));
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

absl::Status Run(const GenerateCommand& command) {
  workload::GenerateTrace(command.options, std::cout);
  return FlushResults();
}

}  // namespace berth::cli
