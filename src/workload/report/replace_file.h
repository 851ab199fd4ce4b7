#ifndef BERTH_CLI_REPLACE_FILE_H_
#define BERTH_CLI_REPLACE_FILE_H_

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace berth::cli {

// Atomically replaces the file at `path` with `text`, following symlinks and
// keeping its permissions. A device, a pipe, or the file behind standard output
// or error is written in place instead.
absl::Status ReplaceFile(const std::string& path, absl::string_view text);

}  // namespace berth::cli

#endif  // BERTH_CLI_REPLACE_FILE_H_
