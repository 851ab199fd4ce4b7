// The commands of the berth program, as parsed from its arguments.

#ifndef BERTH_CLI_COMMANDS_H_
#define BERTH_CLI_COMMANDS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "berth/cluster.h"
#include "berth/simulate.h"
#include "cli/bench_transfers.h"
#include "cli/holders.h"
#include "cluster/identity/authority.h"
#include "workload/cluster_simulator.h"
#include "workload/generate.h"
#include "workload/replay.h"
#include "workload/traces/token_model.h"
#include "workload/traces/trace.h"

namespace berth::cli {

// The flags of every command that can connect to cluster nodes.
struct ConnectFlags {
  // Node addresses, separated by commas. Unset: use this machine's devices.
  std::optional<std::string> addresses;
  std::string certs;
  absl::Duration timeout = ClusterOptions().node_timeout;
};

// The flags of every command that starts a service, or connects to nodes.
struct SharedFlags {
  Options service = {.devices = "auto"};
  ConnectFlags connect;
  bool json = false;
};

// --help and --version.
struct PrintCommand {
  std::string text;
};

struct DevicesCommand {
  SharedFlags shared;
};

struct ReplayCommand {
  SharedFlags shared;
  std::string path;
  std::string columns;
  workload::TokenModel tokens;
  workload::ReplayOptions options;
};

struct SimulateCommand {
  static constexpr char kAllPolicies[] =
      "balanced,least-loaded,round-robin,random,two-choices,best-fit,"
      "least-fragmentation,affinity,polling";
  static constexpr char kClusterPolicies[] =
      "balanced,least-loaded,two-choices";

  std::string path;
  workload::TokenModel tokens;
  // Policy names, separated by commas.
  std::optional<std::string> policies;
  SweepOptions options;
  bool json = false;
  bool csv = false;

  // Simulated cluster nodes, each with `options.devices`. 0 means no cluster.
  uint64_t nodes = 0;
  std::vector<uint64_t> placers = {1};
  absl::Duration latency = workload::ClusterScenario().latency;
};

struct GenerateCommand {
  workload::GenerateOptions options;
};

struct BenchCommand {
  Options service = {.devices = "auto"};
  bool json = false;
  BenchOptions options;
};

// --shard RANK/WORLD:AXIS.
struct ShardFlag {
  int rank = 0;
  int world_size = 1;
  int axis = 0;
};

struct LoadCommand {
  Options service = {.devices = "auto"};
  std::string path;
  std::optional<ShardFlag> shard;
  bool split = false;
  bool checksums = false;
  bool json = false;
};

// With neither `new_authority` nor `applicant`, makes a shared certificate.
struct CertsCommand {
  std::string folder;
  bool new_authority = false;
  std::string authority;
  std::optional<cluster::Applicant> applicant;
  std::optional<uint64_t> days;
};

struct RevokeCommand {
  std::string name;
  std::string authority;
};

struct ServeCommand {
  NodeOptions options = {.service = {.devices = "auto"}};
  std::string certs;
  // An address, or "off".
  std::optional<std::string> metrics;
  absl::Duration grace = absl::Seconds(30);
  bool json = false;
};

struct TopCommand {
  ConnectFlags connect;
  absl::Duration interval = absl::Seconds(1);
  // How many views to print. 0 means until the program is interrupted.
  uint64_t count = 0;
  bool json = false;
};

struct HoldersCommand {
  ConnectFlags connect;
  // Empty for a row for each device, client, tenant and label.
  std::vector<HolderColumn> by;
  bool json = false;
};

// A node, or one device.
struct TargetFlags {
  ConnectFlags connect;
  std::optional<uint64_t> device;
};

struct DrainCommand {
  TargetFlags target;
  absl::Duration wait = absl::InfiniteDuration();
};

struct ResumeCommand {
  TargetFlags target;
};

using Command =
    std::variant<PrintCommand, DevicesCommand, ReplayCommand, SimulateCommand,
                 GenerateCommand, BenchCommand, LoadCommand, CertsCommand,
                 RevokeCommand, ServeCommand, TopCommand, HoldersCommand,
                 DrainCommand, ResumeCommand>;

// Takes main's arguments. InvalidArgument for bad usage.
absl::StatusOr<Command> ParseArguments(int argc, const char* const* argv);

// Each overload runs a command and writes its result to std::cout.
// InvalidArgument means that the user's options or input are at fault.
absl::Status Run(const PrintCommand& command);
absl::Status Run(const DevicesCommand& command);
absl::Status Run(const ReplayCommand& command);
absl::Status Run(const SimulateCommand& command);
absl::Status Run(const GenerateCommand& command);
absl::Status Run(const BenchCommand& command);
absl::Status Run(const LoadCommand& command);
absl::Status Run(const CertsCommand& command);
absl::Status Run(const RevokeCommand& command);
absl::Status Run(const ServeCommand& command);
absl::Status Run(const TopCommand& command);
absl::Status Run(const HoldersCommand& command);
absl::Status Run(const DrainCommand& command);
absl::Status Run(const ResumeCommand& command);

// Warns on standard error if the trace is incomplete or lines were skipped.
void ReportOmissions(absl::string_view name, const workload::Trace& trace);

// Unavailable, with each node's reason, if any node gave no statistics.
absl::Status CheckAllAnswered(const std::vector<NodeStats>& nodes);

// Connects to the nodes, with the policy, seed and queue limit of `placement`.
absl::StatusOr<Cluster> Connect(const ConnectFlags& flags,
                                const Options& placement = {});

}  // namespace berth::cli

#endif  // BERTH_CLI_COMMANDS_H_
