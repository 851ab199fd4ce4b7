#ifndef BERTH_WORKLOAD_REPORT_REPLACE_FILE_H_
#define BERTH_WORKLOAD_REPORT_REPLACE_FILE_H_

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace berth::workload {

// Atomically replaces the file at `path` with `text`, following symlinks and
// keeping its permissions. A device, a pipe, or the file behind standard output
// or error is written in place instead.
absl::Status ReplaceFile(const std::string& path, absl::string_view text);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_REPORT_REPLACE_FILE_H_
