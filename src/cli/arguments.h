#ifndef BERTH_CLI_ARGUMENTS_H_
#define BERTH_CLI_ARGUMENTS_H_

#include "absl/status/statusor.h"
#include "cli/commands.h"

namespace berth::cli {

// Takes main's arguments. InvalidArgument for bad usage.
absl::StatusOr<Command> ParseArguments(int argc, const char* const* argv);

}  // namespace berth::cli

#endif  // BERTH_CLI_ARGUMENTS_H_
