// The traces that are tables. A new one is an entry in TableFormats().

#ifndef BERTH_WORKLOAD_TRACES_TABLE_FORMATS_H_
#define BERTH_WORKLOAD_TRACES_TABLE_FORMATS_H_

#include <span>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "workload/traces/table.h"
#include "workload/traces/token_model.h"
#include "workload/traces/trace.h"

namespace berth::workload {

// The recorder's column, which it fills in on its last row once nothing is
// missing. Its first release wrote no such column.
inline constexpr absl::string_view kCompleteColumn = "recording_complete";

struct TableFormat {
  absl::string_view name;
  // A header with all of these is of this format.
  std::span<const absl::string_view> required;
  std::span<const absl::string_view> optional;
  absl::StatusOr<Request> (*read)(const Row& row, const TokenModel& tokens);
  // Which of the optional columns names the tenant, if any.
  absl::string_view tenant_column = {};
};

// Where a header suits several, the first wins.
std::span<const TableFormat> TableFormats();

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_TABLE_FORMATS_H_
