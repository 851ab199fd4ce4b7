// Exact readers of numbers and times. None goes through floating point.

#ifndef BERTH_WORKLOAD_TRACES_NUMBER_H_
#define BERTH_WORKLOAD_TRACES_NUMBER_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "workload/traces/trace.h"

namespace berth::workload {

// Each function below fails with InvalidArgument, whose message starts with
// `name` and the quoted text.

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

// Reads a date and time of day, in UTC unless it gives an offset, as the time
// since 1970. Spellings that leave day and month in doubt are refused.
absl::StatusOr<Nanos> ParseTimestamp(absl::string_view name,
                                     absl::string_view text);

// Fails for "12.345" and "12,345", where the mark may be a thousands separator.
absl::Status CheckMarkIsDecimal(absl::string_view name, absl::string_view text);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_NUMBER_H_
