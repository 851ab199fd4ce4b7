// The commands that watch and drain nodes: `berth top`, `berth holders`,
// `berth drain` and `berth resume`.

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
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

// One refresh of `berth top`. On a terminal, clears the screen and crops to it.
std::string TopView(const std::vector<NodeStats>& nodes) {
  if (isatty(STDOUT_FILENO) != 1) return ToText(nodes) + "\n";
  winsize size = {};
  const bool has_size =
      ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0;
  constexpr char kClearScreen[] = "\x1b[H\x1b[J";
  return kClearScreen + ToText(nodes, has_size ? size.ws_row - 1 : SIZE_MAX);
}

absl::StatusOr<Cluster> ConnectToTarget(const TargetFlags& target) {
  const std::string addresses = target.connect.addresses.value_or("");
  if (!target.device && absl::StrContains(addresses, ',')) {
    return absl::InvalidArgumentError(
        "--connect must name one node, unless --device names one device");
  }
  BERTH_ASSIGN_OR_RETURN(Cluster cluster, Connect(target.connect));
  // A node that is down has no numbers, so later nodes' devices would take
  // them.
  BERTH_ASSIGN_OR_RETURN(const auto nodes, cluster.Stats().Get());
  BERTH_RETURN_IF_ERROR(CheckAllAnswered(nodes));
  return cluster;
}

std::string NameOf(const TargetFlags& target) {
  return target.device ? absl::StrCat("device ", *target.device)
                       : Printable(target.connect.addresses.value_or(""));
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

absl::Status CheckAllAnswered(const std::vector<NodeStats>& nodes) {
  std::vector<std::string> failures;
  for (const NodeStats& node : nodes) {
    if (node.status.ok()) continue;
    failures.push_back(
        absl::StrCat("node ", node.address, ": ", node.status.message()));
  }
  if (failures.empty()) return absl::OkStatus();
  return absl::UnavailableError(absl::StrJoin(failures, "; "));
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

absl::Status Run(const HoldersCommand& command) {
  BERTH_ASSIGN_OR_RETURN(const Cluster cluster, Connect(command.connect));
  BERTH_ASSIGN_OR_RETURN(const auto nodes, cluster.Stats().Get());
  const HoldersResult result = SumHolders(nodes, command.by);
  BERTH_RETURN_IF_ERROR(
      PrintResult(command.json ? ToJson(result) : ToText(result)));
  return CheckAllAnswered(nodes);
}

absl::Status Run(const DrainCommand& command) {
  const auto& [connect, device] = command.target;
  BERTH_ASSIGN_OR_RETURN(const Cluster cluster,
                         ConnectToTarget(command.target));
  const absl::Status status =
      (device ? cluster.Drain(static_cast<int>(*device), command.wait)
              : cluster.Drain(connect.addresses.value_or(""), command.wait))
          .Get();
  if (command.wait == absl::ZeroDuration() && absl::IsDeadlineExceeded(status))
    return PrintResult(NameOf(command.target) + " is draining\n");
  BERTH_RETURN_IF_ERROR(status);
  return PrintResult(NameOf(command.target) + " is drained\n");
}

absl::Status Run(const ResumeCommand& command) {
  const auto& [connect, device] = command.target;
  BERTH_ASSIGN_OR_RETURN(const Cluster cluster,
                         ConnectToTarget(command.target));
  BERTH_RETURN_IF_ERROR((device
                             ? cluster.Resume(static_cast<int>(*device))
                             : cluster.Resume(connect.addresses.value_or("")))
                            .Get());
  return PrintResult(NameOf(command.target) + " takes allocations\n");
}

}  // namespace berth::cli
