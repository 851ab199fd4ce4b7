// `berth serve`.

#include <csignal>
#include <cstdint>
#include <ctime>
#include <memory>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/metrics_server.h"
#include "cli/output.h"
#include "core/printable.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::cli {
namespace {

using cluster::HostPort;

// Blocks SIGINT and SIGTERM, also in threads started later, so that only
// sigwait receives them.
sigset_t BlockStopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// Returns nothing if the metrics are off.
absl::StatusOr<std::optional<HostPort>> MetricsAddress(
    const ServeCommand& command) {
  if (command.metrics == "off") return std::nullopt;
  BERTH_ASSIGN_OR_RETURN(const HostPort node,
                         HostPort::Parse(command.options.address));
  const int port = node.port == 0 ? 0 : node.port + 1000;
  HostPort address = {.port =
                          static_cast<uint16_t>(port > UINT16_MAX ? 0 : port)};
  if (!command.metrics) return address;
  const absl::StatusOr<HostPort> given =
      HostPort::Parse(*command.metrics, address.port);
  if (given.ok()) return *given;
  return absl::InvalidArgumentError(
      absl::StrCat("--metrics: ", given.status().message()));
}

absl::StatusOr<std::unique_ptr<MetricsServer>> StartMetrics(
    const Service& service, const Credentials& credentials,
    const HostPort& address, bool is_default) {
  auto server = MetricsServer::Start(service, credentials, address);
  if (server.ok() || !is_default) return server;
  // A port that the user did not choose must not keep the node from starting.
  PrintMessage(server.status().message());
  return MetricsServer::Start(service, credentials, {.port = 0});
}

// Returns once the clients have moved away, the grace period has passed, or
// another of `signals` has come.
void DrainBeforeStopping(ClusterNode& node, absl::Duration grace,
                         const sigset_t& signals) {
  PrintMessage(absl::StrCat("draining for up to ", absl::FormatDuration(grace),
                            "; another signal stops the node at once"));
  JoinedList<void> drain = node.Drain(grace);
  const timespec period = absl::ToTimespec(absl::Milliseconds(10));
  while (!drain.ready()) {
    if (sigtimedwait(&signals, nullptr, &period) > 0) return;
  }
  const absl::Status status = drain.Get();
  PrintMessage(
      status.ok()
          ? "drained, and stopping"
          : absl::StrCat("stopping, which loses the buffers that remain: ",
                         status.message()));
}

}  // namespace

absl::Status Run(const ServeCommand& command) {
  NodeOptions options = command.options;
  options.credentials = Credentials::In(command.certs);
  options.on_event = [](const std::string& event) { PrintMessage(event); };
  BERTH_ASSIGN_OR_RETURN(const std::optional<HostPort> metrics_address,
                         MetricsAddress(command));
  // The node must survive when the pipe that it logs to is closed.
  std::signal(SIGPIPE, SIG_IGN);
  // Operators send this to reload files, and it must not lose every buffer.
  std::signal(SIGHUP, SIG_IGN);
  const sigset_t stop_signals = BlockStopSignals();

  BERTH_ASSIGN_OR_RETURN(ClusterNode node, ClusterNode::Start(options));
  ReportFallback(node.service().fallback_reason());
  // A misspelled tenant is valid, so show the operator what has been read.
  for (const auto& [tenant, bytes] : options.service.tenant_quotas) {
    PrintMessage(absl::StrFormat("tenant %s may hold %s",
                                 internal::QuoteName(tenant),
                                 internal::FormatSize(bytes)));
  }
  ServeResult result = {node.address(), node.service().device_count()};
  std::unique_ptr<MetricsServer> metrics;
  if (metrics_address) {
    BERTH_ASSIGN_OR_RETURN(metrics,
                           StartMetrics(node.service(), options.credentials,
                                        *metrics_address, !command.metrics));
    result.metrics = metrics->address().ToString();
    if (!command.json)
      PrintMessage(
          absl::StrFormat("metrics are at http://%s/metrics", result.metrics));
  }
  BERTH_RETURN_IF_ERROR(PrintResult(
      command.json
          ? ToJson(result)
          : absl::StrFormat("%d device%s, listening on %s\n", result.devices,
                            result.devices == 1 ? "" : "s", result.address)));
  int signal = 0;
  sigwait(&stop_signals, &signal);
  if (signal == SIGTERM && command.grace > absl::ZeroDuration())
    DrainBeforeStopping(node, command.grace, stop_signals);
  return absl::OkStatus();
}

}  // namespace berth::cli
