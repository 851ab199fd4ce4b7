// The commands for clusters: `berth certs`, `berth serve` and `berth top`.

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/output.h"
#include "core/clock.h"
#include "core/status_macros.h"

namespace berth::cli {
namespace {

using internal::Clock;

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

// One refresh of `berth top`. On a terminal, clears the screen and crops to it.
std::string TopView(const std::vector<NodeStats>& nodes) {
  if (isatty(STDOUT_FILENO) != 1) return ToText(nodes) + "\n";
  winsize size = {};
  const bool has_size =
      ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0;
  constexpr char kClearScreen[] = "\x1b[H\x1b[J";
  return kClearScreen + ToText(nodes, has_size ? size.ws_row - 1 : SIZE_MAX);
}

}  // namespace

absl::StatusOr<Cluster> Connect(const ConnectFlags& flags,
                                const Options& placement) {
  absl::StatusOr<Cluster> cluster = Cluster::Connect(
      {.addresses = absl::StrSplit(flags.addresses.value_or(""), ','),
       .credentials = Credentials::In(flags.certs),
       .policy = placement.policy,
       .policy_seed = placement.policy_seed,
       .node_timeout = flags.timeout,
       .max_waiting_requests = placement.max_waiting_requests});
  if (!absl::IsAlreadyExists(cluster.status())) return cluster;
  return absl::InvalidArgumentError(cluster.status().message());
}

absl::Status Run(const CertsCommand& command) {
  BERTH_ASSIGN_OR_RETURN(
      const Credentials made,
      MakeCredentials(command.folder, command.days * absl::Hours(24)));
  PrintMessage(absl::StrFormat(
      "valid for %d days; give the folder to each node and client, and to "
      "nobody else",
      command.days));
  return PrintResult(absl::StrCat(Printable(made.authority), "\n",
                                  Printable(made.certificate), "\n",
                                  Printable(made.key), "\n"));
}

absl::Status Run(const ServeCommand& command) {
  NodeOptions options = command.options;
  options.credentials = Credentials::In(command.certs);
  options.on_event = [](const std::string& event) { PrintMessage(event); };
  // The node must survive when the pipe that it logs to is closed.
  std::signal(SIGPIPE, SIG_IGN);
  const sigset_t stop_signals = BlockStopSignals();

  BERTH_ASSIGN_OR_RETURN(const ClusterNode node, ClusterNode::Start(options));
  ReportFallback(node.service().fallback_reason());
  const ServeResult result = {node.address(), node.service().device_count()};
  BERTH_RETURN_IF_ERROR(PrintResult(
      command.json
          ? ToJson(result)
          : absl::StrFormat("%d device%s, listening on %s\n", result.devices,
                            result.devices == 1 ? "" : "s", result.address)));
  int signal = 0;
  sigwait(&stop_signals, &signal);
  return absl::OkStatus();
}

absl::Status Run(const TopCommand& command) {
  BERTH_ASSIGN_OR_RETURN(const Cluster cluster, Connect(command.connect));
  // Time out each refresh, so that a hung node cannot freeze the display.
  const absl::Duration stats_timeout =
      command.count == 1 ? absl::InfiniteDuration()
                         : std::max(command.interval, absl::Seconds(1));
  for (uint64_t shown = 1;; ++shown) {
    const internal::Instant start = Clock::now();
    BERTH_ASSIGN_OR_RETURN(const std::vector<NodeStats> nodes,
                           cluster.Stats(stats_timeout).Get());
    BERTH_RETURN_IF_ERROR(
        PrintResult(command.json ? ToJson(nodes) : TopView(nodes)));
    if (shown == command.count) return absl::OkStatus();
    absl::SleepFor(command.interval - absl::FromChrono(Clock::now() - start));
  }
}

}  // namespace berth::cli
