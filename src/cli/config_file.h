#ifndef BERTH_CLI_CONFIG_FILE_H_
#define BERTH_CLI_CONFIG_FILE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace berth::cli {

// A line `name = value`. The section is empty above the first [section].
struct Setting {
  std::string section;
  std::string name;
  std::string value;
};

// Reads an INI file, in which # begins a comment. A setting that is repeated is
// listed each time. InvalidArgument if the file cannot be read, or has a line
// that is no setting or section.
absl::StatusOr<std::vector<Setting>> ReadConfigFile(const std::string& path);

}  // namespace berth::cli

#endif  // BERTH_CLI_CONFIG_FILE_H_
