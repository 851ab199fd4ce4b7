#ifndef BERTH_WORKLOAD_TRACES_TABLE_READER_H_
#define BERTH_WORKLOAD_TRACES_TABLE_READER_H_

#include <optional>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "workload/traces/line_reader.h"
#include "workload/traces/table.h"
#include "workload/traces/table_formats.h"
#include "workload/traces/token_model.h"
#include "workload/traces/trace.h"

namespace berth::workload {

// Reads a CSV trace, in the format that its header line selects.
class TableReader {
 public:
  // Nullopt if `line` resembles no format's header. InvalidArgument if it is a
  // header that lacks or repeats a column.
  static absl::StatusOr<std::optional<TableReader>> ForHeader(
      absl::string_view line, const TokenModel& tokens);

  // Whether `line` would be read as a request.
  bool Accepts(absl::string_view line) const;

  // Reads the lines after the current one. After an error, `lines` is on the
  // line that caused it.
  absl::StatusOr<Trace> ReadRows(LineReader& lines) const;

 private:
  TableReader(const TableFormat& format, TableLayout layout,
              const TokenModel& tokens);

  const TableFormat* format_;
  TableLayout layout_;
  TokenModel tokens_;
};

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_TABLE_READER_H_
