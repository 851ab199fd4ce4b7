#include <cmath>

#include "absl/strings/str_format.h"
#include "bench/published/commands.h"
#include "bench/published/supermarket.h"
#include "placement/policies/sampler.h"

namespace berth::published {

bool RunSupermarket(const SupermarketOptions& options) {
  const Supermarket model = {
      .servers = 500,
      .load = static_cast<double>(options.load_percent) / 100,
      .jobs = options.jobs};
  absl::PrintF("Mean time in the system: %d servers, load %g, %d jobs\n\n",
               model.servers, model.load, model.jobs);
  absl::PrintF("d  measured  published   error  target\n");
  bool all_met = true;
  for (const int samples : {1, 2, 3}) {
    // Two seeds, so that the choices are independent of the arrivals.
    internal::Sampler policy(samples, /*seed=*/1);
    const double measured = SimulateMeanTime(model, policy, /*seed=*/2);
    const double published = PredictMeanTime(model.load, samples);
    const double error = 100 * (measured / published - 1);
    // With one sample the queues are independent, and their mean converges
    // slowly.
    const int tolerance = samples == 1 ? 10 : 3;
    const bool met = std::abs(error) <= tolerance;
    absl::PrintF("%d  %8.3f  %9.3f  %+5.1f%%  within %d%%: %s\n", samples,
                 measured, published, error, tolerance, met ? "met" : "missed");
    all_met = all_met && met;
  }
  return all_met;
}

}  // namespace berth::published
