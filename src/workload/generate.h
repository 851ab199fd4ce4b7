#ifndef BERTH_WORKLOAD_GENERATE_H_
#define BERTH_WORKLOAD_GENERATE_H_

#include <cstdint>
#include <ostream>

namespace berth::workload {

// Keeps the times and the total of a generated trace far from overflow.
inline constexpr uint64_t kMaxGeneratedRequests = 1'000'000'000;

struct GenerateOptions {
  uint64_t requests = 2000;
  uint64_t seed = 1;
};

// Writes a trace in our own CSV format: buffers from 64 KiB to 32 MiB, about a
// hundred of them live at a time. The same options give the same text on every
// platform. It stops early if `out` fails.
void GenerateTrace(const GenerateOptions& options, std::ostream& out);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_GENERATE_H_
