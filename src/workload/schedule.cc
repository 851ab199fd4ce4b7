#include "workload/schedule.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

namespace berth::workload {

std::vector<TraceEvent> Schedule(const Trace& trace) {
  std::vector<TraceEvent> events;
  events.reserve(2 * trace.requests.size());

  using Departure = std::pair<Nanos, size_t>;
  std::priority_queue<Departure, std::vector<Departure>, std::greater<>> live;
  const auto depart_until = [&](Nanos now) {
    for (; !live.empty() && live.top().first <= now; live.pop()) {
      events.push_back({TraceEvent::Kind::kDeparture, live.top().second});
    }
  };
  for (size_t i = 0; i < trace.requests.size(); ++i) {
    depart_until(trace.requests[i].arrival);
    events.push_back({TraceEvent::Kind::kArrival, i});
    live.emplace(trace.requests[i].departure(), i);
  }
  depart_until(Nanos::max());
  return events;
}

uint64_t PeakDemand(const Trace& trace) {
  uint64_t live = 0;
  uint64_t peak = 0;
  for (const TraceEvent& event : Schedule(trace)) {
    const uint64_t bytes = trace.requests[event.request].total_bytes();
    live =
        event.kind == TraceEvent::Kind::kArrival ? live + bytes : live - bytes;
    peak = std::max(peak, live);
  }
  return peak;
}

}  // namespace berth::workload
