#include "bench/published/supermarket.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <queue>
#include <utility>
#include <vector>

#include "placement/policies/seeded_rng.h"

namespace berth::published {

double SimulateMeanTime(const Supermarket& model, Policy& policy,
                        uint64_t seed) {
  std::vector<DeviceLoad> loads(model.servers,
                                {.free_bytes = 1, .total_bytes = 1});
  std::vector<Candidate> servers(model.servers);
  for (int i = 0; i < model.servers; ++i) servers[i] = {i, &loads[i]};
  std::vector<double> idle_at(model.servers);
  using Departure = std::pair<double, int>;
  std::priority_queue<Departure, std::vector<Departure>, std::greater<>>
      departures;
  internal::SeededRng rng(seed);
  const auto exponential = [&] { return -std::log(1 - rng.Fraction()); };

  const uint64_t discarded = model.jobs / 5;
  double now = 0;
  double total_time = 0;
  for (uint64_t job = 0; job < model.jobs; ++job) {
    now += exponential() / (model.load * model.servers);
    while (!departures.empty() && departures.top().first <= now) {
      --loads[departures.top().second].queue_depth;
      departures.pop();
    }
    policy.Observe({});
    const int server = policy.Choose({}, servers);
    ++loads[server].queue_depth;
    idle_at[server] = std::max(idle_at[server], now) + exponential();
    departures.emplace(idle_at[server], server);
    if (job >= discarded) total_time += idle_at[server] - now;
  }
  return total_time / static_cast<double>(model.jobs - discarded);
}

double PredictMeanTime(double load, int samples) {
  // Term i is load ^ (d + d^2 + ... + d^(i-1)), which holds for d = 1 too.
  double sum = 0;
  double term = 1;
  while (term > 1e-12) {
    sum += term;
    term = std::pow(term * load, samples);
  }
  return sum;
}

}  // namespace berth::published
