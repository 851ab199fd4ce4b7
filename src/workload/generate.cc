#include "workload/generate.h"

#include "absl/strings/str_format.h"
#include "core/size.h"
#include "workload/split_mix.h"

namespace berth::workload {

void GenerateTrace(const GenerateOptions& options, std::ostream& out) {
  // Draws from [0, limit). <random>'s distributions differ between libraries.
  auto below = [&options, draws = uint64_t{0}](uint64_t limit) mutable {
    return SplitMix(options.seed, draws++) % limit;
  };

  out << "arrival_us,bytes,duration_us\n";
  uint64_t arrival_us = 0;
  for (uint64_t i = 0; i < options.requests && out; ++i) {
    // Sizes are roughly log-uniform: each power of two is equally likely.
    const uint64_t octave = 64 * internal::kKiB << below(9);
    const uint64_t bytes = octave + below(octave);
    const uint64_t duration_us = 1000 + below(200'000);
    out << absl::StrFormat("%d,%d,%d\n", arrival_us, bytes, duration_us);
    arrival_us += below(2000);
  }
}

}  // namespace berth::workload
