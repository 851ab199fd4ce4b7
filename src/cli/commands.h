// What the program can be asked to do.

#ifndef BERTH_CLI_COMMANDS_H_
#define BERTH_CLI_COMMANDS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "absl/status/status.h"
#include "berth/options.h"
#include "berth/simulate.h"
#include "workload/generate.h"
#include "workload/replay.h"
#include "workload/token_model.h"

namespace berth::cli {

// The flags of every command that starts a service.
struct SharedFlags {
  Options service = {.devices = "auto"};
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
  workload::TokenModel tokens;
  workload::ReplayOptions options;
};

struct SimulateCommand {
  std::string path;
  workload::TokenModel tokens;
  // Separated by commas.
  std::string policies =
      "least-loaded,round-robin,random,two-choices,best-fit,"
      "least-fragmentation,affinity,polling";
  SimulateOptions options;
  uint64_t seed = 1;
  bool json = false;
  bool csv = false;
  std::optional<std::string> report_path;
};

struct GenerateCommand {
  workload::GenerateOptions options;
};

using Command = std::variant<PrintCommand, DevicesCommand, ReplayCommand,
                             SimulateCommand, GenerateCommand>;

// Each writes its result to std::cout. InvalidArgument means that the user's
// options or input are at fault.
absl::Status Run(const PrintCommand& command);
absl::Status Run(const DevicesCommand& command);
absl::Status Run(const ReplayCommand& command);
absl::Status Run(const SimulateCommand& command);
absl::Status Run(const GenerateCommand& command);

}  // namespace berth::cli

#endif  // BERTH_CLI_COMMANDS_H_
