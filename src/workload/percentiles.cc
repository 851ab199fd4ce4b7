#include "workload/percentiles.h"

#include <algorithm>
#include <cstddef>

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

}  // namespace berth::workload
