#ifndef BERTH_TESTS_WORKLOAD_READ_TEXT_H_
#define BERTH_TESTS_WORKLOAD_READ_TEXT_H_

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <string>

#include "absl/status/statusor.h"
#include "core/status_macros.h"
#include "workload/traces/read_trace.h"

namespace berth::workload {

// Reads `text` as a file named "t".
inline absl::StatusOr<Trace> ReadText(const std::string& text,
                                      const TokenModel& tokens = {},
                                      absl::string_view columns = {}) {
  std::FILE* file = fdopen(memfd_create("t", MFD_CLOEXEC), "w+");
  BERTH_CHECK(file != nullptr);
  BERTH_CHECK(pwrite(fileno(file), text.data(), text.size(), 0) ==
              std::ssize(text));
  absl::StatusOr<Trace> trace = ReadTrace(file, "t", tokens, columns);
  std::fclose(file);
  return trace;
}

// Parses `rows`, which must be valid, as arrival_us,bytes,duration_us.
inline Trace TraceOf(const std::string& rows) {
  return ReadText("arrival_us,bytes,duration_us\n" + rows).value();
}

}  // namespace berth::workload

#endif  // BERTH_TESTS_WORKLOAD_READ_TEXT_H_
