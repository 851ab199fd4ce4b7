#include "cli/commands.h"

#include <cstdint>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "berth/berth.h"
#include "cli/console.h"
#include "cli/json_output.h"
#include "cli/results.h"
#include "cli/text_output.h"
#include "core/status_macros.h"
#include "workload/read_trace.h"

namespace berth::cli {
namespace {

absl::StatusOr<Service> StartService(const SharedFlags& flags) {
  BERTH_ASSIGN_OR_RETURN(Service service, Service::Start(flags.service));
  if (const std::string reason = service.fallback_reason(); !reason.empty()) {
    PrintMessage(absl::StrCat("using the cpu back end: ", reason));
  }
  return service;
}

absl::StatusOr<workload::ReplayReport> ReplayWithProgress(
    const Service& service, const workload::Trace& trace,
    workload::ReplayOptions options) {
  ProgressBar bar("replaying");
  options.on_progress = [&bar](uint64_t done, uint64_t total) {
    bar.Update(done, total);
  };
  absl::StatusOr<workload::ReplayReport> report =
      workload::Replay(service, trace, options);
  if (report.ok()) return report;
  // Whatever the code, the input had passed its checks by now.
  return absl::AbortedError(
      absl::StrCat("the replay failed: ", report.status().message()));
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
  BERTH_ASSIGN_OR_RETURN(const Service service, StartService(command.shared));
  DevicesResult result = {.policy = command.shared.service.policy,
                          .fallback_reason = service.fallback_reason()};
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
  BERTH_ASSIGN_OR_RETURN(const Service service, StartService(command.shared));
  if (const uint64_t titles = result.trace.title_lines; titles > 0) {
    PrintMessage(absl::StrFormat("%s: skipped %d line%s of text above the data",
                                 result.name, titles, titles == 1 ? "" : "s"));
  }
  BERTH_ASSIGN_OR_RETURN(
      result.report,
      ReplayWithProgress(service, result.trace, command.options));
  BERTH_RETURN_IF_ERROR(
      PrintResult(command.shared.json ? ToJson(result) : ToText(result)));
  return CheckNoMismatch(result);
}

absl::Status Run(const GenerateCommand& command) {
  workload::GenerateTrace(command.options, std::cout);
  return FlushResults();
}

}  // namespace berth::cli
