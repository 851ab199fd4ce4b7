// `berth bench`: how fast copies are on this machine.

#include <cstdint>
#include <vector>

#include "absl/strings/str_format.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/output.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::cli {
namespace {

using internal::FormatSize;

// Checks that `bytes` fits on every device, so that no run fails halfway.
absl::Status CheckFit(const Service& service, uint64_t bytes) {
  for (int i = 0; i < service.device_count(); ++i) {
    BERTH_ASSIGN_OR_RETURN(const DeviceLoad load,
                           service.device(i).Stats().Get());
    if (bytes <= load.total_bytes) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("--bulk is %s, and device %d has %s", FormatSize(bytes),
                        i, FormatSize(load.total_bytes)));
  }
  return absl::OkStatus();
}

absl::StatusOr<BenchReport> MeasureAll(const Service& service,
                                       const BenchOptions& options) {
  const std::vector<TransferCase> cases = AllTransferCases();
  BenchReport report = {.repeats = options.repeats};
  ProgressBar bar("measuring");
  uint64_t done = 0;
  for (int i = 0; i < service.device_count(); ++i) {
    report.devices.push_back({service.device(i).properties(), {}});
    for (const TransferCase what : cases) {
      bar.Update(done++, cases.size() * service.device_count());
      BERTH_ASSIGN_OR_RETURN(const TransferResult result,
                             MeasureTransfer(service, i, what, options));
      report.devices.back().transfers.push_back(result);
      report.bytes_verified += result.bytes_verified;
    }
    BERTH_RETURN_IF_ERROR(service.device(i).EmptyCache().Get());
  }
  return report;
}

}  // namespace

absl::Status Run(const BenchCommand& command) {
  const BenchOptions& options = command.options;
  if (options.small_bytes == 0 || options.small_bytes > options.bulk_bytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--small is %s, and must be from 1 B to --bulk, which is %s",
        FormatSize(options.small_bytes), FormatSize(options.bulk_bytes)));
  }
  BERTH_ASSIGN_OR_RETURN(const Service service,
                         Service::Start(command.service));
  ReportFallback(service.fallback_reason());
  BERTH_RETURN_IF_ERROR(CheckFit(service, options.bulk_bytes));
  BERTH_ASSIGN_OR_RETURN(const BenchReport report,
                         MeasureAll(service, options));
  return PrintResult(command.json ? ToJson(report) : ToText(report));
}

}  // namespace berth::cli
