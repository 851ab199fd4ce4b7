#include "bench/allocation.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <random>

#include "absl/strings/str_format.h"
#include "bench/measure.h"
#include "bench/team.h"
#include "core/size.h"
#include "core/status_macros.h"

namespace berth::bench {
namespace {

using internal::kKiB;
using internal::kMiB;

// One free and allocation. Drawn in advance, so that the RNG is not timed.
struct ChurnStep {
  size_t slot;
  size_t bytes;
};

// The first `live` steps visit every slot.
std::vector<ChurnStep> DrawSteps(const Churn& churn, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> exponent(
      std::log2(churn.sizes.smallest), std::log2(churn.sizes.largest));
  std::vector<ChurnStep> steps(churn.pairs);
  for (size_t i = 0; i < steps.size(); ++i) {
    steps[i] = {i < churn.live ? i : random() % churn.live,
                static_cast<size_t>(std::exp2(exponent(random)))};
  }
  return steps;
}

absl::Status Replace(const std::vector<ChurnStep>& steps, size_t thread,
                     std::vector<RawBuffer>& live, TimedAllocator& allocator) {
  BERTH_RETURN_IF_ERROR(allocator.BindThisThread());
  for (const ChurnStep& step : steps) {
    RawBuffer& buffer = live[step.slot];
    if (buffer.data != nullptr) {
      BERTH_RETURN_IF_ERROR(allocator.Free(thread, buffer.data, buffer.bytes));
    }
    BERTH_ASSIGN_OR_RETURN(void* const data,
                           allocator.Allocate(thread, step.bytes));
    buffer = {static_cast<std::byte*>(data), step.bytes};
  }
  return absl::OkStatus();
}

// The median rate of `trial`, in millions a second, after a warm-up run.
absl::StatusOr<double> WarmRate(const Settings& settings, size_t pairs,
                                const Trial& trial) {
  BERTH_RETURN_IF_ERROR(trial().status());
  BERTH_ASSIGN_OR_RETURN(const double seconds, Median(settings, trial));
  return Divide(pairs, seconds) / kMega;
}

}  // namespace

absl::Status CheckBuffers(std::vector<RawBuffer> buffers,
                          const DeviceAccess& access) {
  std::sort(
      buffers.begin(), buffers.end(),
      [](const RawBuffer& a, const RawBuffer& b) { return a.data < b.data; });
  const std::byte* previous_end = nullptr;
  for (const RawBuffer& buffer : buffers) {
    using Tag = std::array<std::byte, sizeof(buffer.data)>;
    const auto written = std::bit_cast<Tag>(buffer.data);
    Tag read = {};
    std::byte* const tail = buffer.data + buffer.bytes - sizeof(Tag);
    BERTH_RETURN_IF_ERROR(access.Write(tail, written.data(), sizeof(Tag)));
    BERTH_RETURN_IF_ERROR(access.Read(read.data(), tail, sizeof(Tag)));
    if (buffer.data < previous_end || read != written) {
      return absl::DataLossError(absl::StrFormat(
          "the %d bytes at %p overlap another buffer, or hold wrong bytes",
          buffer.bytes, buffer.data));
    }
    previous_end = buffer.data + buffer.bytes;
  }
  return absl::OkStatus();
}

SizeRange MixedSizes(const Settings& settings) {
  return {256, settings.Scale(kMiB, 16 * kKiB)};
}

SizeRange LargeSizes(const Settings& settings) {
  return {settings.Scale(2 * kMiB, 64 * kKiB), settings.Scale(64 * kMiB, kMiB)};
}

std::string Churn::name() const {
  return absl::StrFormat("%d thread%s, %d live", threads,
                         threads == 1 ? "" : "s", live);
}

std::vector<Churn> ArenaChurns(const Settings& settings) {
  std::vector<Churn> churns;
  for (const size_t threads : {1, 8}) {
    for (const size_t live : {16, settings.Scale(1000, 32)}) {
      churns.push_back({.threads = threads,
                        .live = live,
                        .pairs = settings.Scale<size_t>(80'000, 512) / threads,
                        .sizes = MixedSizes(settings)});
    }
  }
  return churns;
}

absl::StatusOr<double> ChurnRate(const Settings& settings, const Churn& churn,
                                 TimedAllocator& allocator,
                                 const DeviceAccess& access) {
  std::vector<std::vector<ChurnStep>> steps(churn.threads);
  for (size_t i = 0; i < churn.threads; ++i) steps[i] = DrawSteps(churn, i);
  std::vector live(churn.threads, std::vector<RawBuffer>(churn.live));
  const auto replace = [&](size_t thread) {
    return Replace(steps[thread], thread, live[thread], allocator);
  };
  ThreadTeam team(churn.threads);
  BERTH_ASSIGN_OR_RETURN(const double rate,
                         WarmRate(settings, churn.threads * churn.pairs,
                                  [&] { return team.Time(replace); }));

  std::vector<RawBuffer> all;
  for (const std::vector<RawBuffer>& own : live) {
    all.insert(all.end(), own.begin(), own.end());
  }
  BERTH_RETURN_IF_ERROR(allocator.Synchronize());
  BERTH_RETURN_IF_ERROR(CheckBuffers(all, access));
  for (size_t i = 0; i < all.size(); ++i) {
    BERTH_RETURN_IF_ERROR(
        allocator.Free(i / churn.live, all[i].data, all[i].bytes));
  }
  BERTH_RETURN_IF_ERROR(allocator.Synchronize());
  return rate;
}

absl::StatusOr<double> MessageRate(const Settings& settings,
                                   const Service& service, bool placed,
                                   const DeviceAccess& access) {
  const std::vector<ChurnStep> steps =
      DrawSteps({.pairs = settings.Scale<size_t>(20'000, 200),
                 .sizes = LargeSizes(settings)},
                0);
  const Device device = service.device(0);
  const auto request = [&](size_t i) {
    return placed ? service.Allocate<std::byte>(steps[i].bytes)
                  : device.Allocate<std::byte>(steps[i].bytes);
  };
  const auto pass = [&] {
    BERTH_RETURN_IF_ERROR(
        Pipeline(steps.size(), kAllocationsInFlight, request));
    // This reply comes after the last free has been dealt with.
    return device.MemoryStats().Get().status();
  };
  BERTH_ASSIGN_OR_RETURN(
      const double rate,
      WarmRate(settings, steps.size(), [&] { return Time(pass); }));

  std::vector<DeviceRef<std::byte>> held;
  std::vector<RawBuffer> buffers;
  for (size_t i = 0; i < kAllocationsInFlight; ++i) {
    BERTH_ASSIGN_OR_RETURN(held.emplace_back(), request(i).Get());
    buffers.push_back({held.back().data(), held.back().size()});
  }
  BERTH_RETURN_IF_ERROR(CheckBuffers(buffers, access));
  return rate;
}

}  // namespace berth::bench
