#ifndef BERTH_CLI_BENCH_OUTPUT_H_
#define BERTH_CLI_BENCH_OUTPUT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "cli/bench_transfers.h"

namespace berth::cli {

struct BenchReport {
  uint64_t repeats = 0;
  // Indexed by device.
  std::vector<DeviceResults> devices;
};

std::string ToText(const BenchReport& report);
std::string ToJson(const BenchReport& report);

}  // namespace berth::cli

#endif  // BERTH_CLI_BENCH_OUTPUT_H_
