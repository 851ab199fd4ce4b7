// Mitzenmacher's supermarket model: each job joins one of many queues.

#ifndef BERTH_BENCH_PUBLISHED_SUPERMARKET_H_
#define BERTH_BENCH_PUBLISHED_SUPERMARKET_H_

#include <cstdint>

#include "berth/policy.h"

namespace berth::published {

struct Supermarket {
  int servers = 0;
  // Arrivals at each server in one mean service time.
  double load = 0;
  // The first fifth of the jobs are a warm-up, and are not measured.
  uint64_t jobs = 0;
};

// The mean time from arrival to departure, in mean service times. The policy
// sees each server as a device whose queue depth is its number of jobs.
double SimulateMeanTime(const Supermarket& model, Policy& policy,
                        uint64_t seed);

// The mean time by formula, for infinitely many servers, where each job joins
// the shortest of `samples` random queues.
double PredictMeanTime(double load, int samples);

}  // namespace berth::published

#endif  // BERTH_BENCH_PUBLISHED_SUPERMARKET_H_
