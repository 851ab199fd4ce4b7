#include "workload/outcome_counter.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace berth::workload {

Percentiles PercentilesOf(std::vector<Nanos> samples) {
  if (samples.empty()) return {};
  const auto at = [&samples](size_t percent) {
    const size_t rank = (samples.size() * percent + 99) / 100;
    const auto nth = samples.begin() + static_cast<ptrdiff_t>(rank - 1);
    std::nth_element(samples.begin(), nth, samples.end());
    return *nth;
  };
  return {at(50), at(90), at(99), at(100)};
}

OutcomeCounter::OutcomeCounter(const Trace& trace,
                               std::vector<uint64_t> capacities,
                               size_t most_samples)
    : trace_(trace),
      capacities_(std::move(capacities)),
      most_samples_(most_samples),
      used_bytes_(capacities_.size()),
      shares_(capacities_.size()) {
  outcome_.buffers_on.resize(capacities_.size());
  outcome_.device_of.resize(trace.requests.size(), PlacementOutcome::kRejected);
}

void OutcomeCounter::Place(Nanos now, size_t request,
                           std::span<const int> devices) {
  AdvanceTo(now);
  const TraceRequest& placed = trace_.requests[request];
  for (const int device : devices) {
    ++outcome_.buffers_on[device];
    SetUsed(device, used_bytes_[device] + placed.bytes);
  }
  ++outcome_.placed;
  outcome_.peak_live_bytes = std::max(outcome_.peak_live_bytes, live_bytes_);
  const int first = devices.front();
  outcome_.device_of[request] = static_cast<int16_t>(first);

  if (!placed.affinity_key) return;
  const auto [last, is_new] =
      last_device_of_key_.try_emplace(*placed.affinity_key, first);
  if (is_new) return;
  ++outcome_.affinity_repeats;
  if (std::exchange(last->second, first) == first) ++outcome_.affinity_hits;
}

void OutcomeCounter::Free(Nanos now, size_t request, int device) {
  AdvanceTo(now);
  SetUsed(device, used_bytes_[device] - trace_.requests[request].bytes);
}

PlacementOutcome OutcomeCounter::Finish() && {
  outcome_.rejected = trace_.requests.size() - outcome_.placed;
  if (outcome_.span > Nanos::zero()) {
    const auto span = static_cast<double>(outcome_.span.count());
    const auto capacity = static_cast<double>(
        std::accumulate(capacities_.begin(), capacities_.end(), uint64_t{0}));
    outcome_.utilisation = live_bytes_sum_ / span / capacity;
    outcome_.imbalance = imbalance_sum_ / span;
  }
  return std::move(outcome_);
}

void OutcomeCounter::AdvanceTo(Nanos now) {
  if (now <= outcome_.span) return;
  const auto elapsed = static_cast<double>((now - outcome_.span).count());
  const auto [emptiest, fullest] = std::ranges::minmax(shares_);
  imbalance_sum_ += (fullest - emptiest) * elapsed;
  live_bytes_sum_ += static_cast<double>(live_bytes_) * elapsed;
  if (most_samples_ > 0) SampleBefore(now);
  outcome_.span = now;
}

// The run's length is unknown, so a full timeline drops every other sample.
void OutcomeCounter::SampleBefore(Nanos now) {
  auto& [step, samples] = outcome_.timeline;
  while (std::ssize(samples) <= (now - Nanos(1)) / step) {
    if (samples.size() == most_samples_) {
      for (size_t i = 1; i < most_samples_ / 2; ++i) {
        samples[i] = std::move(samples[2 * i]);
      }
      samples.resize(most_samples_ / 2);
      step *= 2;
    }
    samples.push_back(shares_);
  }
}

void OutcomeCounter::SetUsed(int device, uint64_t bytes) {
  live_bytes_ += bytes - std::exchange(used_bytes_[device], bytes);
  shares_[device] =
      static_cast<double>(bytes) / static_cast<double>(capacities_[device]);
}

}  // namespace berth::workload
