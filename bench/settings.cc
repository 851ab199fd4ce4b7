#include "bench/settings.h"

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/errors.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

absl::StatusOr<int> ParseCount(absl::string_view text) {
  int count = 0;
  if (absl::SimpleAtoi(text, &count) && count >= 0) return count;
  return absl::InvalidArgumentError(
      absl::StrCat("'", text, "' is not a whole number"));
}

absl::StatusOr<std::string> ParseFolder(const std::string& path) {
  std::error_code error;
  if (std::filesystem::is_directory(path, error)) return path;
  return absl::InvalidArgumentError(
      absl::StrCat("'", path, "' is not a folder"));
}

absl::Status SetValue(absl::string_view flag, const std::string& value,
                      Settings& settings) {
  if (flag == "--filter") {
    for (absl::string_view word :
         absl::StrSplit(value, ',', absl::SkipEmpty())) {
      settings.filter.emplace_back(word);
    }
    if (settings.filter.empty()) {
      return absl::InvalidArgumentError("it needs a name");
    }
  } else if (flag == "--gpu") {
    BERTH_ASSIGN_OR_RETURN(settings.gpu, ParseCount(value));
  } else if (flag == "--traces") {
    BERTH_ASSIGN_OR_RETURN(settings.traces, ParseFolder(value));
  } else if (flag == "--model-traces") {
    BERTH_ASSIGN_OR_RETURN(settings.model_traces, ParseFolder(value));
  } else if (flag == "--time-limit") {
    BERTH_ASSIGN_OR_RETURN(const int seconds, ParseCount(value));
    settings.time_limit = absl::Seconds(seconds);
  } else {
    return absl::InvalidArgumentError("no such option; see --help");
  }
  return absl::OkStatus();
}

}  // namespace

bool Settings::Selects(absl::string_view name) const {
  return filter.empty() ||
         std::any_of(filter.begin(), filter.end(), [&](const auto& word) {
           return absl::StrContains(name, word);
         });
}

absl::StatusOr<Settings> ParseSettings(int argc, char** argv) {
  Settings settings;
  for (int i = 1; i < argc; ++i) {
    const absl::string_view flag = argv[i];
    if (flag == "--quick") {
      settings.quick = true;
    } else if (flag == "--json") {
      settings.json = true;
    } else if (flag == "--list") {
      settings.list = true;
    } else if (flag == "--help" || flag == "-h") {
      settings.help = true;
    } else {
      const std::string value = ++i < argc ? argv[i] : "";
      BERTH_RETURN_IF_ERROR(
          internal::Annotate(SetValue(flag, value, settings), flag));
    }
  }
  return settings;
}

absl::string_view Usage() {
  return R"(Measures Berth beside its peers, and ends with a table of ratios.

Usage: berth_bench [OPTION]...

  --filter A,B        Run the experiments whose names contain A or B
  --list              Name the experiments instead of running them
  --gpu N             The GPU to measure (default 0)
  --traces DIR        The public traces: DIR/minimalloc and DIR/mooncake
  --model-traces DIR  Recorded models: every DIR/*.csv, in minimalloc's format
  --time-limit S      Stop measuring after S seconds, and print what there is
  --quick             Tiny sizes, to see that everything runs; no verdicts
  --json              JSON on standard output, the table on standard error

Exit status: 0 whether or not targets are met, 1 for wrong bytes or an error,
2 for bad usage.
)";
}

}  // namespace berth::bench
