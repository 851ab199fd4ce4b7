// Timing, and medians over repeated runs.

#ifndef BERTH_BENCH_MEASURE_H_
#define BERTH_BENCH_MEASURE_H_

#include <chrono>
#include <cstddef>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "bench/settings.h"
#include "core/clock.h"
#include "core/status_macros.h"

namespace berth::bench {

// Divisors that convert seconds, and rates a second, to the table's units.
inline constexpr double kMilli = 1e-3;
inline constexpr double kMicro = 1e-6;
inline constexpr double kNano = 1e-9;
inline constexpr double kMega = 1e6;
inline constexpr double kGiga = 1e9;

template <typename Amount, typename Unit>
double Divide(Amount amount, Unit unit) {
  return static_cast<double>(amount) / static_cast<double>(unit);
}

class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(internal::Clock::now() - start_)
        .count();
  }

 private:
  internal::Instant start_ = internal::Clock::now();
};

// How many seconds `work` takes.
absl::StatusOr<double> Time(const std::function<absl::Status()>& work);

// The nearest-rank quantile. `share` is from 0 to 1.
double Quantile(std::vector<double> samples, double share);

// Runs a measurement once, and returns its figure.
using Trial = std::function<absl::StatusOr<double>()>;

// The median of 3 to 15 repeats: as many as fit in about a second.
absl::StatusOr<double> Median(const Settings& settings, const Trial& trial);

// The median seconds of each of `trials`. They take turns, so that a change in
// the machine's speed affects all alike. Each timed run follows an untimed one:
// a virtual machine is slow to fault in pages that have been free for a while,
// so the time would otherwise depend on which trial ran before.
absl::StatusOr<std::vector<double>> AlternatingMedians(
    const Settings& settings, const std::vector<Trial>& trials);

// The process's CPU use, in per cent of one core, while `wait` blocks for the
// duration that it is given.
absl::StatusOr<double> CpuPercent(
    const Settings& settings,
    const std::function<absl::Status(absl::Duration)>& wait);

inline absl::Status StatusOf(absl::Status result) { return result; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Makes `request(i)` for each i below `count`, with `window` of them in flight.
template <typename Request>
absl::Status Pipeline(size_t count, size_t window, const Request& request) {
  std::vector<decltype(request(0))> ring(window);
  size_t slot = 0;
  for (size_t i = 0; i < count + window; ++i) {
    if (i >= window) BERTH_RETURN_IF_ERROR(StatusOf(ring[slot].Get()));
    if (i < count) ring[slot] = request(i);
    if (++slot == window) slot = 0;
  }
  return absl::OkStatus();
}

}  // namespace berth::bench

#endif  // BERTH_BENCH_MEASURE_H_
