// Standard output, for results, and standard error, for all else.

#ifndef BERTH_CLI_CONSOLE_H_
#define BERTH_CLI_CONSOLE_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "workload/traces/text.h"

namespace berth::cli {

using workload::Printable;

// Writes "berth: message" to standard error, always as one line.
void PrintMessage(absl::string_view message);

// Says why --devices=auto fell back to the CPU, unless `reason` is empty.
void ReportFallback(absl::string_view reason);

// Both functions fail if any write to std::cout has failed.
absl::Status PrintResult(absl::string_view text);
absl::Status FlushResults();

// A bar on standard error, if that is a terminal. It is erased on destruction.
class ProgressBar {
 public:
  explicit ProgressBar(absl::string_view label);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // Redraws only when the percentage changes. `total` must not be zero.
  void Update(uint64_t done, uint64_t total);

 private:
  std::string label_;
  bool on_terminal_;
  int percent_ = -1;
  std::string drawn_;
};

}  // namespace berth::cli

#endif  // BERTH_CLI_CONSOLE_H_
