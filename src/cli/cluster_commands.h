// The commands for clusters: `berth certs`, `berth serve` and `berth top`.

#ifndef BERTH_CLI_CLUSTER_COMMANDS_H_
#define BERTH_CLI_CLUSTER_COMMANDS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "berth/cluster.h"

namespace berth::cli {

// The flags of every command that can connect to cluster nodes.
struct ConnectFlags {
  // Node addresses, separated by commas. Unset: use this machine's devices.
  std::optional<std::string> addresses;
  std::string certs;
  absl::Duration timeout = ClusterOptions().node_timeout;
};

struct CertsCommand {
  std::string folder;
  uint64_t days = 365;
};

struct ServeCommand {
  NodeOptions options = {.service = {.devices = "auto"}};
  std::string certs;
  bool json = false;
};

struct TopCommand {
  ConnectFlags connect;
  absl::Duration interval = absl::Seconds(1);
  // How many views to print. 0 means until the program is interrupted.
  uint64_t count = 0;
  bool json = false;
};

// Each writes its result to std::cout. InvalidArgument means bad user input.
absl::Status Run(const CertsCommand& command);
absl::Status Run(const ServeCommand& command);
absl::Status Run(const TopCommand& command);

// Connects to the nodes, with the policy, seed and queue limit of `placement`.
absl::StatusOr<Cluster> Connect(const ConnectFlags& flags,
                                const Options& placement = {});

}  // namespace berth::cli

#endif  // BERTH_CLI_CLUSTER_COMMANDS_H_
