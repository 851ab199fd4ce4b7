// The command line.

#ifndef BERTH_BENCH_SETTINGS_H_
#define BERTH_BENCH_SETTINGS_H_

#include <string>
#include <type_traits>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace berth::bench {

struct Settings {
  // Whether the filter lets an experiment of this name run.
  bool Selects(absl::string_view name) const;

  // Returns `tiny` under --quick, and otherwise `full`.
  template <typename T>
  T Scale(const T& full, const std::type_identity_t<T>& tiny) const {
    return quick ? tiny : full;
  }

  std::vector<std::string> filter = {};
  int gpu = 0;
  std::string traces = {};
  std::string model_traces = {};
  absl::Duration time_limit = absl::InfiniteDuration();
  bool quick = false;
  bool json = false;
  bool list = false;
  bool help = false;
};

absl::StatusOr<Settings> ParseSettings(int argc, char** argv);

absl::string_view Usage();

}  // namespace berth::bench

#endif  // BERTH_BENCH_SETTINGS_H_
