// Runs the real program, as a user would.

#ifndef BERTH_TESTS_CLI_RUN_BERTH_H_
#define BERTH_TESTS_CLI_RUN_BERTH_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "support/scratch_folder.h"

namespace berth::cli {

using test::ReadFile;
using test::ScratchFolder;

struct RunOptions {
  std::string input = {};
  // NAME=value entries, added to the test's own environment.
  std::vector<std::string> environment = {};
  // Files for standard output and error. If empty, the result captures them.
  std::string out_path = {};
  std::string err_path = {};
  // The largest file that the program may write, as with `ulimit -f`.
  std::optional<uint64_t> max_file_bytes = std::nullopt;
};

struct ProgramResult {
  // The exit status, or 128 plus the number of a fatal signal.
  int status = 0;
  std::string out;
  std::string err;
};

ProgramResult RunBerth(const std::vector<std::string>& arguments,
                       const RunOptions& options = {});

}  // namespace berth::cli

#endif  // BERTH_TESTS_CLI_RUN_BERTH_H_
