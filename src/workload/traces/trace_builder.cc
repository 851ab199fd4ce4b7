#include "workload/traces/trace_builder.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "memory/tenant.h"

namespace berth::workload {

TraceBuilder::TraceBuilder(absl::string_view format,
                           absl::string_view time_unit)
    : trace_{.format = std::string{format},
             .time_unit = std::string{time_unit}} {}

absl::Status TraceBuilder::Add(TraceRequest request, absl::string_view tenant) {
  if (request.parts == 0) {
    ++trace_.left_out;
    return absl::OkStatus();
  }
  if (request.duration > Nanos::max() - request.arrival) {
    return absl::InvalidArgumentError(
        "the request ends too late: its time in nanoseconds overflows");
  }
  if (request.total_bytes() > UINT64_MAX - trace_.total_bytes) {
    return absl::InvalidArgumentError(
        "the sum of the requests' bytes overflows 64 bits");
  }
  if (tenant.size() > internal::kLongestTenantName) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the tenant's name has %d bytes, and may have %d",
                        tenant.size(), internal::kLongestTenantName));
  }
  const auto [entry, is_new] = tenant_indices_.try_emplace(
      tenant, static_cast<uint32_t>(trace_.tenants.size()));
  if (is_new) trace_.tenants.emplace_back(tenant);
  request.tenant = entry->second;
  trace_.total_bytes += request.total_bytes();
  trace_.requests.push_back(request);
  return absl::OkStatus();
}

Trace TraceBuilder::Finish() && {
  std::vector<TraceRequest>& requests = trace_.requests;
  // Most files are sorted already, and skipping the sort keeps reading linear.
  if (!std::ranges::is_sorted(requests, {}, &TraceRequest::arrival)) {
    std::ranges::stable_sort(requests, {}, &TraceRequest::arrival);
  }
  const Nanos start = requests.empty() ? Nanos() : requests.front().arrival;
  for (TraceRequest& request : requests) request.arrival -= start;
  return std::move(trace_);
}

}  // namespace berth::workload
