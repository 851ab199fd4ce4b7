// A trace of allocations, independent of the file format that it was read from.

#ifndef BERTH_WORKLOAD_TRACES_TRACE_H_
#define BERTH_WORKLOAD_TRACES_TRACE_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace berth::workload {

// Trace time is in whole nanoseconds, so that ties are exact.
using Nanos = std::chrono::nanoseconds;

inline constexpr Nanos kEndOfTime = Nanos::max();

// CappedSum and Scaled saturate at kEndOfTime. No argument may be negative.
constexpr Nanos CappedSum(Nanos a, Nanos b) {
  return b >= kEndOfTime - a ? kEndOfTime : a + b;
}

constexpr Nanos Scaled(Nanos time, double factor) {
  // Avoids rounding: a double holds only some 100 days of nanoseconds exactly.
  if (factor == 1) return time;
  const double count = static_cast<double>(time.count()) * factor;
  return count < 0x1p63 ? Nanos(static_cast<int64_t>(count)) : kEndOfTime;
}

// A request for a buffer, or a group of equal buffers, held for `duration`.
struct TraceRequest {
  Nanos arrival = {};
  Nanos duration = {};
  // The size of each buffer.
  uint64_t bytes = 0;
  // Requests with the same key benefit from being on the same device.
  std::optional<uint64_t> affinity_key = std::nullopt;
  // An index into Trace::tenants.
  uint32_t tenant = 0;
  int32_t priority = 0;
  // The request's line number in the trace file, counted from 1.
  uint64_t line = 0;
  // How many buffers. They go on distinct GPUs, and all are placed or none.
  uint32_t parts = 1;

  Nanos departure() const { return arrival + duration; }
  uint64_t total_bytes() const { return bytes * parts; }

  friend bool operator==(const TraceRequest&, const TraceRequest&) = default;
};

struct Trace {
  // Such as "berth" or "mooncake".
  std::string format = {};
  // What the file's times were read as, such as "seconds" or "dates".
  std::string time_unit = {};
  // Sorted by arrival, then in file order. The first arrives at time zero, and
  // no `arrival + duration` overflows.
  std::vector<TraceRequest> requests = {};
  // Tenant names. Index 0 is the empty name, for requests without a tenant.
  std::vector<std::string> tenants = {""};
  // The sum of total_bytes() over `requests`.
  uint64_t total_bytes = 0;
  // How many lines of text above the data were skipped. Callers must warn.
  uint64_t title_lines = 0;
  // How many rows were skipped because they ask for no GPU. Callers must warn.
  uint64_t left_out = 0;
  // Whether the recording was never stopped, or lost rows. Callers must warn.
  bool incomplete = false;

  // From the first arrival to the last.
  Nanos span() const {
    return requests.empty() ? Nanos() : requests.back().arrival;
  }
};

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_TRACE_H_
