#include "cli/console.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace berth::cli {

void PrintMessage(absl::string_view message) {
  std::cerr << absl::StrCat("berth: ", Printable(message), "\n");
}

void ReportFallback(absl::string_view reason) {
  if (reason.empty()) return;
  PrintMessage(absl::StrCat("using the cpu back end: ", reason));
}

absl::Status PrintResult(absl::string_view text) {
  std::cout << text;
  return FlushResults();
}

absl::Status FlushResults() {
  if (std::cout.flush()) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("cannot write to standard output: ", std::strerror(errno)));
}

ProgressBar::ProgressBar(absl::string_view label)
    : label_(label), on_terminal_(isatty(STDERR_FILENO) == 1) {}

ProgressBar::~ProgressBar() {
  if (drawn_.empty()) return;
  std::cerr << absl::StrCat("\r", std::string(drawn_.size(), ' '), "\r");
}

void ProgressBar::Update(uint64_t done, uint64_t total) {
  if (!on_terminal_) return;
  const int percent = static_cast<int>(100 * done / total);
  if (percent == percent_) return;
  percent_ = percent;
  constexpr int kWidth = 25;
  drawn_ = absl::StrFormat("%s [%-*s] %3d%%", label_, kWidth,
                           std::string(percent * kWidth / 100, '#'), percent);
  std::cerr << absl::StrCat("\r", drawn_);
}

}  // namespace berth::cli
