// The CSV trace formats. To add a format, add an entry to TableFormats().

#ifndef BERTH_WORKLOAD_TRACES_TABLE_FORMATS_H_
#define BERTH_WORKLOAD_TRACES_TABLE_FORMATS_H_

#include <span>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "workload/traces/table.h"
#include "workload/traces/token_model.h"
#include "workload/traces/trace.h"

namespace berth::workload {

// The trace recorder fills this column in on its last row, if no row was lost.
// Some recordings do not have the column.
inline constexpr absl::string_view kCompleteColumn = "recording_complete";

struct TableFormat {
  absl::string_view name;
  // Column names. A header with all the required columns selects this format.
  std::span<const absl::string_view> required;
  std::span<const absl::string_view> optional;
  absl::StatusOr<TraceRequest> (*read)(const TableRow& row,
                                       const TokenModel& tokens);
  // Which of the optional columns names the tenant, if any.
  absl::string_view tenant_column = {};
};

// If a header matches several formats, the first wins.
std::span<const TableFormat> TableFormats();

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_TABLE_FORMATS_H_
