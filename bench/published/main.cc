// berth_published: reproduces two published results with Berth's own policies.

#include <cstdio>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "bench/published/commands.h"
#include "core/status_macros.h"
#include "workload/traces/number.h"
#include "workload/traces/text.h"

namespace berth::published {
namespace {

using Words = std::span<const std::string>;

constexpr char kUsage[] =
    "usage: berth_published supermarket [--jobs N] [--load-percent N] | "
    "packing PODS.csv NODES.csv [--seeds N] [--thin N] [--variant NAME]";

absl::Status ParsePositive(Words option, uint64_t& value) {
  BERTH_ASSIGN_OR_RETURN(value, workload::ParseCount(option[0], option[1]));
  if (value > 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(option[0], " must be at least 1"));
}

absl::Status Unexpected(absl::string_view word) {
  return absl::InvalidArgumentError(
      absl::StrCat("cannot use ", workload::Quote(word), "; ", kUsage));
}

absl::StatusOr<bool> SupermarketMain(Words words) {
  SupermarketOptions options;
  for (; !words.empty(); words = words.subspan(2)) {
    if (words.size() < 2) return Unexpected(words[0]);
    if (words[0] == "--jobs") {
      BERTH_RETURN_IF_ERROR(ParsePositive(words, options.jobs));
    } else if (words[0] == "--load-percent") {
      BERTH_RETURN_IF_ERROR(ParsePositive(words, options.load_percent));
    } else {
      return Unexpected(words[0]);
    }
  }
  if (options.load_percent >= 100) {
    return absl::InvalidArgumentError(
        "--load-percent must be below 100, or the queues grow without end");
  }
  return RunSupermarket(options);
}

absl::StatusOr<bool> PackingMain(Words words) {
  if (words.size() < 2) return absl::InvalidArgumentError(kUsage);
  PackingOptions options;
  options.pods_path = words[0];
  options.nodes_path = words[1];
  for (words = words.subspan(2); !words.empty(); words = words.subspan(2)) {
    if (words.size() < 2) return Unexpected(words[0]);
    if (words[0] == "--seeds") {
      BERTH_RETURN_IF_ERROR(ParsePositive(words, options.seeds));
    } else if (words[0] == "--thin") {
      BERTH_RETURN_IF_ERROR(ParsePositive(words, options.thin));
    } else if (words[0] == "--variant") {
      options.variant = words[1];
    } else {
      return Unexpected(words[0]);
    }
  }
  return RunPacking(options);
}

absl::StatusOr<bool> Main(Words words) {
  if (words.empty()) return absl::InvalidArgumentError(kUsage);
  if (words[0] == "supermarket") return SupermarketMain(words.subspan(1));
  if (words[0] == "packing") return PackingMain(words.subspan(1));
  if (words[0] != "--help") return Unexpected(words[0]);
  std::puts(kUsage);
  return true;
}

}  // namespace
}  // namespace berth::published

int main(int argc, char** argv) {
  const absl::StatusOr<bool> met =
      berth::published::Main(std::vector<std::string>(argv + 1, argv + argc));
  if (met.ok()) return *met ? 0 : 1;
  absl::FPrintF(stderr, "berth_published: %s\n", met.status().message());
  return 2;
}
