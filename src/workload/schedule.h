// The order in which a trace's requests are allocated and freed.

#ifndef BERTH_WORKLOAD_SCHEDULE_H_
#define BERTH_WORKLOAD_SCHEDULE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "workload/traces/trace.h"

namespace berth::workload {

struct TraceEvent {
  enum class Kind : uint8_t { kArrival, kDeparture };

  Kind kind = Kind::kArrival;
  // An index into Trace::requests.
  size_t request = 0;

  friend bool operator==(const TraceEvent&, const TraceEvent&) = default;
};

// Every request's allocation (arrival) and free (departure), sorted by time. At
// equal times frees go first, but never before the request's own allocation.
std::vector<TraceEvent> Schedule(const Trace& trace);

// The most bytes that are live at once if every request is placed.
uint64_t PeakDemand(const Trace& trace);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_SCHEDULE_H_
