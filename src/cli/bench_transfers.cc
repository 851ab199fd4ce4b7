#include "cli/bench_transfers.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstring>
#include <numeric>
#include <random>
#include <span>
#include <utility>

#include "absl/strings/str_format.h"
#include "berth/host_buf.h"
#include "berth/when_all.h"
#include "core/status_macros.h"
#include "workload/split_mix.h"

namespace berth::cli {
namespace {

using Pattern = TransferCase::Pattern;

constexpr uint64_t kMostSmallCopies = 2048;

// The equal-sized blocks that one run copies from one buffer to the other.
struct Blocks {
  size_t bytes = 0;
  std::vector<BlockMove> moves;
};

// Shuffles small blocks' destinations, so that adjacent copies are not merged.
Blocks BlocksOf(Pattern pattern, const BenchOptions& options) {
  if (pattern == Pattern::kBulk) return {options.bulk_bytes, {BlockMove()}};
  std::vector<size_t> places(std::clamp<uint64_t>(
      options.bulk_bytes / options.small_bytes, 1, kMostSmallCopies));
  std::iota(places.begin(), places.end(), 0);
  std::ranges::shuffle(places, std::mt19937(places.size()));
  Blocks blocks = {options.small_bytes, {}};
  for (const size_t place : places) {
    blocks.moves.push_back({.to = place, .from = blocks.moves.size()});
  }
  return blocks;
}

void Fill(std::span<uint8_t> bytes, uint64_t seed) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
    const uint64_t word = workload::SplitMix(seed, at);
    std::memcpy(&bytes[at], &word, std::min(sizeof(word), bytes.size() - at));
  }
}

absl::Status Compare(std::span<const uint8_t> to, std::span<const uint8_t> from,
                     const Blocks& blocks) {
  for (const BlockMove& move : blocks.moves) {
    const size_t offset = move.to * blocks.bytes;
    if (std::memcmp(&to[offset], &from[move.from * blocks.bytes],
                    blocks.bytes) != 0) {
      return absl::DataLossError(
          absl::StrFormat("the copy of %d bytes to offset %d arrived wrong",
                          blocks.bytes, offset));
    }
  }
  return absl::OkStatus();
}

template <typename To, typename From>
absl::Status CopyBlocks(const Service& service, Pattern pattern, const To& to,
                        const From& from, const Blocks& blocks) {
  if (pattern == Pattern::kList) {
    return service
        .CopyMany(CopyList().AddBlocks(to, from, blocks.bytes, blocks.moves))
        .Get();
  }
  std::vector<Future<void>> in_flight;
  in_flight.reserve(blocks.moves.size());
  for (const BlockMove& move : blocks.moves) {
    Future<void> copy =
        service.Copy(to.Slice(move.to * blocks.bytes, blocks.bytes),
                     from.Slice(move.from * blocks.bytes, blocks.bytes));
    if (pattern == Pattern::kPipelined) {
      in_flight.push_back(std::move(copy));
    } else {
      BERTH_RETURN_IF_ERROR(copy.Get());
    }
  }
  return WhenAll(std::move(in_flight)).Get();
}

absl::StatusOr<HostBuf<uint8_t>> AllocateHost(const Service& service,
                                              int device, bool pinned,
                                              size_t bytes) {
  if (pinned) {
    return service.AllocatePinned<uint8_t>(bytes, {.near_device = device})
        .Get();
  }
  HostBuf<uint8_t> pageable(bytes);
  BERTH_RETURN_IF_ERROR(pageable.status());
  return pageable;
}

// Owns the buffers of one TransferCase, and runs it.
struct TransferRunner {
  // Returns the seconds that one run takes. Each `seed` gives new data, so an
  // earlier run's bytes cannot hide a lost copy.
  absl::StatusOr<double> RunAndCheck(uint64_t seed) const {
    Fill(what.upload ? host : mirror, seed);
    if (!what.upload) {
      BERTH_RETURN_IF_ERROR(service.Copy(device, mirror).Get());
    }
    const auto start = std::chrono::steady_clock::now();
    BERTH_RETURN_IF_ERROR(
        what.upload ? CopyBlocks(service, what.pattern, device, host, blocks)
                    : CopyBlocks(service, what.pattern, host, device, blocks));
    const std::chrono::duration<double> time =
        std::chrono::steady_clock::now() - start;
    if (what.upload) {
      BERTH_RETURN_IF_ERROR(service.Copy(mirror, device).Get());
    }
    BERTH_RETURN_IF_ERROR(what.upload ? Compare(mirror, host, blocks)
                                      : Compare(host, mirror, blocks));
    return time.count();
  }

  const Service& service;
  TransferCase what;
  Blocks blocks;
  DeviceRef<uint8_t> device = {};
  HostBuf<uint8_t> host = {};
  // A host buffer for filling or reading back `device` outside the timed part.
  HostBuf<uint8_t> mirror = {};
};

}  // namespace

std::vector<TransferCase> AllTransferCases() {
  std::vector<TransferCase> cases;
  for (const Pattern pattern : {Pattern::kBulk, Pattern::kOneByOne,
                                Pattern::kPipelined, Pattern::kList}) {
    for (const bool pinned : {true, false}) {
      for (const bool upload : {true, false}) {
        cases.push_back({pattern, pinned, upload});
      }
    }
  }
  return cases;
}

absl::StatusOr<TransferResult> MeasureTransfer(const Service& service,
                                               int device, TransferCase what,
                                               const BenchOptions& options) {
  TransferRunner runner = {service, what, BlocksOf(what.pattern, options)};
  const size_t bytes = runner.blocks.bytes * runner.blocks.moves.size();
  BERTH_ASSIGN_OR_RETURN(runner.device,
                         service.device(device).Allocate<uint8_t>(bytes).Get());
  BERTH_ASSIGN_OR_RETURN(runner.host,
                         AllocateHost(service, device, what.pinned, bytes));
  BERTH_ASSIGN_OR_RETURN(
      runner.mirror, AllocateHost(service, device, /*pinned=*/false, bytes));

  TransferResult result = {.what = what,
                           .copies = runner.blocks.moves.size(),
                           .copy_bytes = runner.blocks.bytes};
  std::vector<double> times;
  for (uint64_t run = 0; run <= options.repeats; ++run) {
    BERTH_ASSIGN_OR_RETURN(const double time, runner.RunAndCheck(run));
    result.bytes_verified += bytes;
    if (run > 0) times.push_back(time);
  }
  std::ranges::sort(times);
  result.median_seconds =
      std::midpoint(times[(times.size() - 1) / 2], times[times.size() / 2]);
  result.best_seconds = times.front();
  result.worst_seconds = times.back();
  return result;
}

}  // namespace berth::cli
