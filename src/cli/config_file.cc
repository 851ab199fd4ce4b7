#include "cli/config_file.h"

#include <CLI/CLI.hpp>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "workload/traces/line_reader.h"
#include "workload/traces/text.h"

namespace berth::cli {

absl::StatusOr<std::vector<Setting>> ReadConfigFile(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(
      std::fopen(path.c_str(), "rbe"), std::fclose);
  if (file == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrFormat("cannot read %s: %s", path, std::strerror(errno)));
  }
  // LineReader drops a byte-order mark, and takes every kind of line end.
  std::stringstream text;
  workload::LineReader lines(file.get());
  while (lines.Next()) {
    // CLI11 would keep a comment that follows a [section].
    const absl::string_view line = absl::StripAsciiWhitespace(
        lines.line().substr(0, lines.line().find('#')));
    if (line.empty() || line.front() == ';') continue;
    // CLI11 would read such a line as a name whose value is "true".
    if (line.front() != '[' && !absl::StrContains(line, '=')) {
      return absl::InvalidArgumentError(
          absl::StrFormat("%s:%d: expected NAME = VALUE, not %s", path,
                          lines.number(), workload::Quote(line)));
    }
    text << line << '\n';
  }
  if (!lines.status().ok()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s:%d: %s", path, lines.number(), lines.status().message()));
  }
  // Values may have commas, spaces and brackets, and names may have dots, so
  // give the syntax of arrays and of nested names a character that text lacks.
  constexpr char kUnused = '\x01';
  CLI::ConfigBase format;
  format.arrayBounds(kUnused, kUnused)->parentSeparator(kUnused);
  std::vector<Setting> settings;
  for (const CLI::ConfigItem& item : format.from_config(text)) {
    for (const std::string& value : item.inputs)
      settings.push_back({absl::StrJoin(item.parents, "."), item.name, value});
  }
  return settings;
}

}  // namespace berth::cli
