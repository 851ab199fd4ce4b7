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

// Reads the rows under one header.
class TableReader {
 public:
  // Gives nothing if `line` is unlike any header. InvalidArgument if it is one
  // that lacks or repeats a column.
  static absl::StatusOr<std::optional<TableReader>> ForHeader(
      absl::string_view line, const TokenModel& tokens);

  // Whether `line` would be read as a request.
  bool Accepts(absl::string_view line) const;

  // Reads what follows the current line. An error is about the line that
  // `lines` stops at.
  absl::StatusOr<Trace> ReadRows(LineReader& lines) const;

 private:
  TableReader(const TableFormat& format, Layout layout,
              const TokenModel& tokens);

  const TableFormat* format_;
  Layout layout_;
  TokenModel tokens_;
};

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_TABLE_READER_H_
