// Runs the real program, as a user would.

#ifndef BERTH_TESTS_CLI_RUN_BERTH_H_
#define BERTH_TESTS_CLI_RUN_BERTH_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace berth::cli {

// A new folder, removed with its contents on destruction.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  // Creates a file, and returns its path.
  std::string Write(const std::string& name, const std::string& text) const;

 private:
  std::filesystem::path path_;
};

std::string ReadFile(const std::string& path);

struct RunOptions {
  std::string input = {};
  // NAME=value, over the test's own environment.
  std::vector<std::string> environment = {};
  // Where to send a stream, instead of into the Outcome.
  std::string out_path = {};
  std::string err_path = {};
  // As `ulimit -f`, in bytes.
  std::optional<uint64_t> max_file_bytes = std::nullopt;
};

struct Outcome {
  // As a shell gives it: 128 plus the number of a fatal signal.
  int status = 0;
  std::string out;
  std::string err;
};

Outcome RunBerth(const std::vector<std::string>& arguments,
                 const RunOptions& options = {});

}  // namespace berth::cli

#endif  // BERTH_TESTS_CLI_RUN_BERTH_H_
