// `berth serve`.

#include <csignal>
#include <cstdint>
#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/metrics_server.h"
#include "cli/output.h"
#include "core/clock.h"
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
    const Service& service, const HostPort& address, bool is_default) {
  auto server = MetricsServer::Start(service, address);
  if (server.ok() || !is_default) return server;
  // A port that the user did not choose must not keep the node from starting.
  PrintMessage(server.status().message());
  return MetricsServer::Start(service, {.port = 0});
}

// Returns once the clients have moved away, the grace period has passed, or
// another of `signals` has come.
void DrainBeforeStopping(const Service& service, absl::Duration grace,
                         const sigset_t& signals) {
  PrintMessage(absl::StrCat("draining for up to ", absl::FormatDuration(grace),
                            "; another signal stops the node at once"));
  const internal::Instant start = internal::Clock::now();
  const auto drain = [&](int device) {
    return service.Drain(
        device, grace - absl::FromChrono(internal::Clock::now() - start));
  };
  std::vector<Future<void>> drains(service.device_count());
  for (int i = 0; i < service.device_count(); ++i) drains[i] = drain(i);
  const timespec period = absl::ToTimespec(absl::Milliseconds(10));
  for (int i = 0; i < service.device_count();) {
    if (!drains[i].WaitFor(absl::ZeroDuration())) {
      if (sigtimedwait(&signals, nullptr, &period) > 0) return;
      continue;
    }
    const absl::Status status = drains[i].Get();
    if (absl::IsCancelled(status)) {
      // `berth resume` cannot call off the stop.
      drains[i] = drain(i);
      continue;
    }
    if (!status.ok()) PrintMessage(status.message());
    ++i;
  }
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
  const sigset_t stop_signals = BlockStopSignals();

  BERTH_ASSIGN_OR_RETURN(const ClusterNode node, ClusterNode::Start(options));
  ReportFallback(node.service().fallback_reason());
  ServeResult result = {node.address(), node.service().device_count()};
  std::unique_ptr<MetricsServer> metrics;
  if (metrics_address) {
    BERTH_ASSIGN_OR_RETURN(
        metrics,
        StartMetrics(node.service(), *metrics_address, !command.metrics));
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
    DrainBeforeStopping(node.service(), command.grace, stop_signals);
  return absl::OkStatus();
}

}  // namespace berth::cli
