// Times copies between the host and one device, through the public interface.

#ifndef BERTH_CLI_BENCH_TRANSFERS_H_
#define BERTH_CLI_BENCH_TRANSFERS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "berth/service.h"

namespace berth::cli {

struct BenchOptions {
  uint64_t bulk_bytes = uint64_t{128} << 20;
  uint64_t small_bytes = 4096;
  // Timed runs of each case, after one untimed warm-up.
  uint64_t repeats = 5;
};

struct TransferCase {
  enum class Pattern : uint8_t {
    // One large copy.
    kBulk,
    // Small scattered copies: each awaited before the next is sent, all sent
    // before any is awaited, or all in one CopyMany.
    kOneByOne,
    kPipelined,
    kList,
  };

  Pattern pattern = Pattern::kBulk;
  bool pinned = true;
  bool upload = true;

  const char* pattern_name() const {
    constexpr const char* kNames[] = {"bulk", "one-by-one", "pipelined",
                                      "list"};
    return kNames[static_cast<int>(pattern)];
  }
  const char* memory_name() const { return pinned ? "pinned" : "pageable"; }
  const char* direction_name() const { return upload ? "up" : "down"; }
};

struct TransferResult {
  TransferCase what;
  // The number of copies in one run.
  uint64_t copies = 0;
  uint64_t copy_bytes = 0;
  double median_seconds = 0;
  double best_seconds = 0;
  double worst_seconds = 0;
  uint64_t bytes_verified = 0;

  double BytesPerSecond(double seconds) const {
    return static_cast<double>(copies * copy_bytes) / seconds;
  }
  double SecondsPerCopy() const {
    return median_seconds / static_cast<double>(copies);
  }
};

// Every pattern, for each kind of memory and direction.
std::vector<TransferCase> AllTransferCases();

// The sizes and `repeats` must not be zero. DataLoss if a byte arrives wrong.
absl::StatusOr<TransferResult> MeasureTransfer(const Service& service,
                                               int device, TransferCase what,
                                               const BenchOptions& options);

}  // namespace berth::cli

#endif  // BERTH_CLI_BENCH_TRANSFERS_H_
