// The parsers of flags' values, and the flags that several commands have.

#ifndef BERTH_CLI_FLAGS_H_
#define BERTH_CLI_FLAGS_H_

#include <CLI/CLI.hpp>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "cli/commands.h"
#include "core/status_macros.h"

namespace berth::cli {

// Parses a flag's value. Takes the flag's name, for errors, and the text.
template <typename T>
using Parser =
    std::function<absl::StatusOr<T>(absl::string_view, absl::string_view)>;

Parser<uint64_t> CountBetween(uint64_t least, uint64_t most);
absl::StatusOr<uint64_t> Size(absl::string_view name, absl::string_view text);
absl::StatusOr<absl::Duration> Duration(absl::string_view name,
                                        absl::string_view text);

// Parses values that are separated by commas.
template <typename T>
Parser<std::vector<T>> ListOf(Parser<T> parse) {
  return [parse = std::move(parse)](
             absl::string_view name,
             absl::string_view text) -> absl::StatusOr<std::vector<T>> {
    std::vector<T> values;
    for (const absl::string_view one : absl::StrSplit(text, ',')) {
      BERTH_ASSIGN_OR_RETURN(values.emplace_back(),
                             parse(name, absl::StripAsciiWhitespace(one)));
    }
    return values;
  };
}

// Returns the value, or throws what makes CLI11 report bad usage.
template <typename T>
T ValueOrUsageError(absl::StatusOr<T> parsed) {
  if (parsed.ok()) return *std::move(parsed);
  const std::string cause(parsed.status().message());
  throw CLI::ValidationError{cause};
}

// Adds a flag that is parsed by `parse`, since CLI11 would read "010" as 8.
template <typename T>
CLI::Option* AddFlag(CLI::App& app, const std::string& name, T& value,
                     const Parser<T>& parse, const std::string& help) {
  const auto store = [name, &value, parse](const std::string& text) {
    value = ValueOrUsageError(parse(name, text));
  };
  return app.add_option_function<std::string>(name, store, help);
}

CLI::Option* AddCount(CLI::App& app, const std::string& name, uint64_t& count,
                      uint64_t most, const std::string& help);
CLI::Option* AddSize(CLI::App& app, const std::string& name, uint64_t& bytes,
                     const std::string& help);
CLI::Option* AddTime(CLI::App& app, const std::string& name,
                     absl::Duration& time, const std::string& help,
                     const Parser<absl::Duration>& parse = Duration);
// `text` stays unset unless the flag is given.
CLI::Option* AddText(CLI::App& app, const std::string& name,
                     std::optional<std::string>& text, const std::string& help);

CLI::Option* AddJsonFlag(CLI::App& app, bool& json);
CLI::Option* AddDevicesFlag(CLI::App& app, Options& service);
CLI::Option* AddCertsFlag(CLI::App& app, std::string& folder);
// Adds the flags for connecting to a cluster. Returns the --connect option.
CLI::Option* AddConnectFlags(CLI::App& app, ConnectFlags& flags);

}  // namespace berth::cli

#endif  // BERTH_CLI_FLAGS_H_
