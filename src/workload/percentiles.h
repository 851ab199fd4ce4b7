#ifndef BERTH_WORKLOAD_PERCENTILES_H_
#define BERTH_WORKLOAD_PERCENTILES_H_

#include <vector>

#include "workload/traces/trace.h"

namespace berth::workload {

// Nearest-rank percentiles, so each value is one of the samples.
struct Percentiles {
  Nanos median = {};
  Nanos p90 = {};
  Nanos p99 = {};
  Nanos max = {};
};

// All zero if there are no samples.
Percentiles PercentilesOf(std::vector<Nanos> samples);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_PERCENTILES_H_
