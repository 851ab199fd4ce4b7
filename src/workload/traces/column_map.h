// Describes any table as a trace format, as `--columns` does.

#ifndef BERTH_WORKLOAD_TRACES_COLUMN_MAP_H_
#define BERTH_WORKLOAD_TRACES_COLUMN_MAP_H_

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "workload/traces/table_formats.h"

namespace berth::workload {

// `columns` is a list of FIELD=COLUMN[:UNIT], such as
// "arrival=start:ms,size=memory:MiB,duration=held:s". InvalidArgument if it is
// malformed, or does not give each request a time, a size and a duration.
absl::StatusOr<TableFormat> ParseColumnMap(absl::string_view columns);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_COLUMN_MAP_H_
