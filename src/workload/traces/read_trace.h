// Reads a trace in any known format, which it tells from the content.

#ifndef BERTH_WORKLOAD_TRACES_READ_TRACE_H_
#define BERTH_WORKLOAD_TRACES_READ_TRACE_H_

#include <cstddef>
#include <cstdio>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "workload/traces/token_model.h"
#include "workload/traces/trace.h"

namespace berth::workload {

// Lines of text, blank ones aside, that may come before the header.
inline constexpr size_t kMaxTitleLines = 32;

// Every row becomes a request, or the result is InvalidArgument with the
// message "NAME:LINE: cause". So is a trace without requests.
absl::StatusOr<Trace> ReadTrace(std::FILE* file, absl::string_view name,
                                const TokenModel& tokens = {});

// The same, by path. "-" is standard input.
absl::StatusOr<Trace> ReadTraceFile(const std::string& path,
                                    const TokenModel& tokens = {});

// What to tell the user of Trace::incomplete.
std::string IncompleteWarning(absl::string_view name);

// What messages call the trace at `path`.
std::string TraceName(const std::string& path);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_READ_TRACE_H_
