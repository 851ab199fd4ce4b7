#ifndef BERTH_CLI_CLUSTER_ARGUMENTS_H_
#define BERTH_CLI_CLUSTER_ARGUMENTS_H_

#include <CLI/CLI.hpp>
#include <optional>
#include <string>

#include "cli/commands.h"

namespace berth::cli {

// Adds the commands for clusters to `program`, which parses into this object.
class ClusterArguments {
 public:
  explicit ClusterArguments(CLI::App& program);
  ClusterArguments(const ClusterArguments&) = delete;
  ClusterArguments& operator=(const ClusterArguments&) = delete;

  // The command that `program` has parsed, if it is one of these.
  std::optional<Command> Parsed() const;

 private:
  const CLI::App& program_;
  CertsCommand certs_;
  RevokeCommand revoke_;
  ServeCommand serve_;
  std::optional<std::string> config_path_;
  TopCommand top_;
  HoldersCommand holders_;
  DrainCommand drain_;
  ResumeCommand resume_;
};

}  // namespace berth::cli

#endif  // BERTH_CLI_CLUSTER_ARGUMENTS_H_
