// Reads a trace in any known format, detecting the format from the content.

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

// The most non-blank lines that may come before the header.
inline constexpr size_t kMaxTitleLines = 32;

// No bad row is skipped: the result is InvalidArgument with the message
// "NAME:LINE: cause". A trace without requests is an error too. Unless it is
// empty, `columns` describes the file, as for ParseColumnMap.
absl::StatusOr<Trace> ReadTrace(std::FILE* file, absl::string_view name,
                                const TokenModel& tokens = {},
                                absl::string_view columns = {});

// As ReadTrace, by path. "-" is standard input.
absl::StatusOr<Trace> ReadTraceFile(const std::string& path,
                                    const TokenModel& tokens = {},
                                    absl::string_view columns = {});

// The warning for a trace in which Trace::incomplete is set.
std::string IncompleteWarning(absl::string_view name);

// The trace's name in messages: `path`, or "<stdin>" for "-".
std::string TraceName(const std::string& path);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_READ_TRACE_H_
