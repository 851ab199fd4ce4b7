#ifndef BERTH_TESTS_WORKLOAD_READ_TEXT_H_
#define BERTH_TESTS_WORKLOAD_READ_TEXT_H_

#include <cstdio>
#include <string>

#include "absl/status/statusor.h"
#include "core/status_macros.h"
#include "workload/traces/read_trace.h"

namespace berth::workload {

// Reads `text` as a file named "t".
inline absl::StatusOr<Trace> ReadText(std::string text,
                                      const TokenModel& tokens = {}) {
  std::FILE* file = fmemopen(text.data(), text.size(), "r");
  BERTH_CHECK(file != nullptr);
  absl::StatusOr<Trace> trace = ReadTrace(file, "t", tokens);
  std::fclose(file);
  return trace;
}

// Parses `rows`, which must be valid, as arrival_us,bytes,duration_us.
inline Trace TraceOf(const std::string& rows) {
  return ReadText("arrival_us,bytes,duration_us\n" + rows).value();
}

}  // namespace berth::workload

#endif  // BERTH_TESTS_WORKLOAD_READ_TEXT_H_
