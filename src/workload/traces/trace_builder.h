#ifndef BERTH_WORKLOAD_TRACES_TRACE_BUILDER_H_
#define BERTH_WORKLOAD_TRACES_TRACE_BUILDER_H_

#include <cstdint>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "workload/traces/trace.h"

namespace berth::workload {

// Collects requests in file order, and establishes the invariants of Trace.
class TraceBuilder {
 public:
  TraceBuilder(absl::string_view format, absl::string_view time_unit);

  // Times must not be negative. InvalidArgument if the request's end time or
  // the trace's total overflows. A request of no parts only adds to `left_out`.
  absl::Status Add(TraceRequest request, absl::string_view tenant = "");

  Trace Finish() &&;

 private:
  Trace trace_;
  absl::flat_hash_map<std::string, uint32_t> tenant_indices_ = {{"", 0}};
};

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_TRACE_BUILDER_H_
