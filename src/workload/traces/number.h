// Exact readers of numbers and times. None goes through floating point.

#ifndef BERTH_WORKLOAD_TRACES_NUMBER_H_
#define BERTH_WORKLOAD_TRACES_NUMBER_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "workload/traces/trace.h"

namespace berth::workload {

// An InvalidArgument whose message is `name`, the quoted `text` and `cause`.
// Each function below fails with one.
absl::Status InvalidValue(absl::string_view name, absl::string_view text,
                          absl::string_view cause);

// Reads "1200", "1200.0" or "1.2e3". Refuses "1.000", which may be 1 or 1000.
absl::StatusOr<uint64_t> ParseCount(absl::string_view name,
                                    absl::string_view text);

// As ParseCount, but the number may be negative.
absl::StatusOr<int32_t> ParseInteger(absl::string_view name,
                                     absl::string_view text);

// Reads a number of `unit`s, to the nearest nanosecond. It may have a fraction,
// but not be negative. `unit` is a power of ten.
absl::StatusOr<Nanos> ParseTime(absl::string_view name, absl::string_view text,
                                Nanos unit);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_NUMBER_H_
