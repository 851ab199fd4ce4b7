// The commands. Each prints a table, and returns whether all targets are met.

#ifndef BERTH_BENCH_PUBLISHED_COMMANDS_H_
#define BERTH_BENCH_PUBLISHED_COMMANDS_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace berth::published {

struct SupermarketOptions {
  uint64_t jobs = 2'000'000;
  // Below 100.
  uint64_t load_percent = 90;
};
bool RunSupermarket(const SupermarketOptions& options);

struct PackingOptions {
  std::string pods_path;
  std::string nodes_path;
  uint64_t seeds = 10;
  // The arguments of Thin and Reweight, in variants.h.
  uint64_t thin = 1;
  std::string variant;
};
absl::StatusOr<bool> RunPacking(const PackingOptions& options);

}  // namespace berth::published

#endif  // BERTH_BENCH_PUBLISHED_COMMANDS_H_
