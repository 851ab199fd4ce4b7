// The allocation log of RMM, the RAPIDS Memory Manager.

#ifndef BERTH_WORKLOAD_TRACES_RMM_LOG_H_
#define BERTH_WORKLOAD_TRACES_RMM_LOG_H_

#include "absl/status/statusor.h"
#include "workload/traces/line_reader.h"
#include "workload/traces/table.h"
#include "workload/traces/table_formats.h"
#include "workload/traces/trace.h"

namespace berth::workload {

// Reads the lines after the current one, and pairs each allocation with its
// free. After an error, `lines` is on the line that caused it.
absl::StatusOr<Trace> ReadRmmLog(const TableFormat& format,
                                 const TableLayout& layout, LineReader& lines);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_RMM_LOG_H_
