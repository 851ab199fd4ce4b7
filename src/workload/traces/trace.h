// A workload, whichever file it came from.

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

// A buffer, or a group of equal ones, that is wanted for a while.
struct Request {
  Nanos arrival = {};
  Nanos duration = {};
  // Of each buffer.
  uint64_t bytes = 0;
  // Requests with one key gain from sharing a device.
  std::optional<uint64_t> affinity_key = std::nullopt;
  // An index into Trace::tenants.
  uint32_t tenant = 0;
  int32_t priority = 0;
  // Where it is in its file, counted from 1.
  uint64_t line = 0;
  // How many buffers, all or none, each on a GPU of its own.
  uint32_t parts = 1;

  Nanos departure() const { return arrival + duration; }
  uint64_t total_bytes() const { return bytes * parts; }
};

struct Trace {
  // "alibaba", "azure", "mooncake", "minimalloc" or "berth".
  std::string format = {};
  // By arrival, then in file order. The first arrives at time zero, and no
  // departure overflows.
  std::vector<Request> requests = {};
  // The first is the nameless tenant of requests that give none.
  std::vector<std::string> tenants = {""};
  // The sum over `requests`.
  uint64_t total_bytes = 0;
  // Lines of text above the data, which the user should hear were skipped.
  uint64_t title_lines = 0;
  // Rows that ask for no GPU, of which the user should hear too.
  uint64_t left_out = 0;
  // A recording that was not stopped, or lost rows. The user must hear of it.
  bool incomplete = false;
};

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_TRACE_H_
