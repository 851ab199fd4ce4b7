#include "bench/measure.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <utility>

namespace berth::bench {
namespace {

double ProcessCpuSeconds() {
  timespec used = {};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return absl::ToDoubleSeconds(absl::DurationFromTimespec(used));
}

}  // namespace

absl::StatusOr<double> Time(const std::function<absl::Status()>& work) {
  const Stopwatch watch;
  BERTH_RETURN_IF_ERROR(work());
  return watch.seconds();
}

double Quantile(std::vector<double> samples, double share) {
  std::sort(samples.begin(), samples.end());
  const auto rank = static_cast<size_t>(
      std::ceil(share * static_cast<double>(samples.size())));
  return samples[std::max<size_t>(rank, 1) - 1];
}

absl::StatusOr<double> Median(const Settings& settings, const Trial& trial) {
  const size_t fewest = settings.Scale(3, 1);
  const size_t most = settings.Scale(15, 1);
  constexpr double kEnoughSeconds = 0.7;
  std::vector<double> samples;
  const Stopwatch watch;
  // With an odd number of samples, the median is the middle one.
  while (samples.size() < fewest || samples.size() % 2 == 0 ||
         (samples.size() < most && watch.seconds() < kEnoughSeconds)) {
    BERTH_ASSIGN_OR_RETURN(samples.emplace_back(), trial());
  }
  return Quantile(std::move(samples), 0.5);
}

absl::StatusOr<std::vector<double>> AlternatingMedians(
    const Settings& settings, const std::vector<Trial>& trials) {
  std::vector<std::vector<double>> samples(trials.size());
  for (int round = 0; round < settings.Scale(7, 1); ++round) {
    for (size_t i = 0; i < trials.size(); ++i) {
      BERTH_RETURN_IF_ERROR(trials[i]().status());
      BERTH_ASSIGN_OR_RETURN(samples[i].emplace_back(), trials[i]());
    }
  }
  std::vector<double> medians(trials.size());
  std::ranges::transform(samples, medians.begin(),
                         [](const auto& all) { return Quantile(all, 0.5); });
  return medians;
}

absl::StatusOr<double> CpuPercent(
    const Settings& settings,
    const std::function<absl::Status(absl::Duration)>& wait) {
  const absl::Duration period = absl::Milliseconds(settings.Scale(1000, 20));
  return Median(settings, [&]() -> absl::StatusOr<double> {
    const double before = ProcessCpuSeconds();
    BERTH_ASSIGN_OR_RETURN(const double seconds,
                           Time([&] { return wait(period); }));
    return 100 * (ProcessCpuSeconds() - before) / seconds;
  });
}

}  // namespace berth::bench
