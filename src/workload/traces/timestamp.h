#ifndef BERTH_WORKLOAD_TRACES_TIMESTAMP_H_
#define BERTH_WORKLOAD_TRACES_TIMESTAMP_H_

#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace berth::workload {

enum class DateOrder : uint8_t { kDayFirst, kMonthFirst };

// Whether `text` starts like 16/11/2023, 11/16/2023 or 16.11.2023.
bool NeedsDateOrder(absl::string_view text);

// Reads a date and a time of day, in UTC unless it gives an offset. `order`
// matters only if NeedsDateOrder(text).
std::optional<absl::Time> ScanTimestamp(absl::string_view text,
                                        DateOrder order);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_TIMESTAMP_H_
