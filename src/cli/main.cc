#include <csignal>
#include <new>
#include <variant>

#include "absl/status/status.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "core/status_macros.h"

namespace berth::cli {
namespace {

constexpr int kExitFailure = 1;
constexpr int kExitBadInput = 2;

absl::Status ParseAndRun(int argc, const char* const* argv) {
  try {
    BERTH_ASSIGN_OR_RETURN(const Command command, ParseArguments(argc, argv));
    return std::visit([](const auto& chosen) { return Run(chosen); }, command);
  } catch (const std::bad_alloc&) {
    // A trace is read into memory whole, and may be of any length.
    return absl::ResourceExhaustedError("out of host memory");
  }
}

int Main(int argc, const char* const* argv) {
  // Make a write past `ulimit -f` fail with an error, so that cleanup can run.
  std::signal(SIGXFSZ, SIG_IGN);
  const absl::Status status = ParseAndRun(argc, argv);
  if (status.ok()) return 0;
  PrintMessage(status.message());
  return absl::IsInvalidArgument(status) ? kExitBadInput : kExitFailure;
}

}  // namespace
}  // namespace berth::cli

int main(int argc, char** argv) { return berth::cli::Main(argc, argv); }
