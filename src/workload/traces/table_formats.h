// The CSV trace formats. To add a format, add an entry to TableFormats().

#ifndef BERTH_WORKLOAD_TRACES_TABLE_FORMATS_H_
#define BERTH_WORKLOAD_TRACES_TABLE_FORMATS_H_

#include <functional>
#include <span>
#include <string>
#include <vector>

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
  std::string name;
  // For Trace::time_unit.
  std::string time_unit;
  // Column names. A header with all the required columns selects this format.
  std::vector<std::string> required;
  std::vector<std::string> optional = {};
  // Null for RMM's log, in which a request takes two rows.
  std::function<absl::StatusOr<TraceRequest>(const TableRow&,
                                             const TokenModel&)>
      read = nullptr;
  // Which of the columns names the tenant, if any.
  std::string tenant_column = {};
};

// Sets the request's affinity key and priority from the cells that have them.
absl::Status ReadHints(const TableRow& row, absl::string_view key_column,
                       absl::string_view priority_column,
                       TraceRequest& request);

// If a header matches several formats, the first wins.
std::span<const TableFormat> TableFormats();

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_TABLE_FORMATS_H_
