#ifndef BERTH_CLI_REPLACE_FILE_H_
#define BERTH_CLI_REPLACE_FILE_H_

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace berth::cli {

// Makes `text` the file at `path`, or where that link leads. Until all of it is
// on the disk the old file stays as it was, and the new one gets its
// permissions. A device, a pipe, or the file that standard output or error
// goes to, is just written to.
absl::Status ReplaceFile(const std::string& path, absl::string_view text);

}  // namespace berth::cli

#endif  // BERTH_CLI_REPLACE_FILE_H_
