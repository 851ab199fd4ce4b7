#ifndef BERTH_WORKLOAD_TRACES_TABLE_READER_H_
#define BERTH_WORKLOAD_TRACES_TABLE_READER_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "workload/traces/line_reader.h"
#include "workload/traces/notation.h"
#include "workload/traces/table.h"
#include "workload/traces/table_formats.h"
#include "workload/traces/token_model.h"
#include "workload/traces/trace.h"
#include "workload/traces/trace_builder.h"

namespace berth::workload {

// Reads a CSV trace, in the format that its header line selects.
class TableReader {
 public:
  // Nullopt if `line` resembles the header of none of `formats`, which must
  // outlive the reader. InvalidArgument if it lacks or repeats a column.
  static absl::StatusOr<std::optional<TableReader>> ForHeader(
      absl::string_view line, std::span<const TableFormat> formats,
      const TokenModel& tokens);

  // Whether `line` would be read as a request.
  bool Accepts(absl::string_view line) const;

  // Reads the lines after the current one. After an error, `lines` is on the
  // line that caused it.
  absl::StatusOr<Trace> ReadRows(LineReader& lines) const;

 private:
  // The table so far, in one of the notations that it may be in.
  struct Reading {
    Notation notation;
    TraceBuilder builder;
    // The first row that is wrong in this notation but does not rule it out,
    // such as one that ends before it starts.
    std::optional<Notation::Doubt> wrong_row = std::nullopt;
  };

  // Adds the row to each reading, and removes those that it rules out. Fails
  // if no reading is left that could succeed.
  absl::Status AddRow(TableRow& row, uint64_t line,
                      std::vector<Reading>& readings) const;

  TableReader(const TableFormat& format, TableLayout layout,
              const TokenModel& tokens);

  const TableFormat* format_;
  TableLayout layout_;
  TokenModel tokens_;
};

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_TABLE_READER_H_
