// Parses the rows of a CSV table with named columns, for any trace format.

#ifndef BERTH_WORKLOAD_TRACES_TABLE_H_
#define BERTH_WORKLOAD_TRACES_TABLE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "workload/traces/notation.h"
#include "workload/traces/trace.h"

namespace berth::workload {

// Where a format's columns are in one file.
struct TableLayout {
  struct Column {
    // The column's name in the TableFormat. The file may spell it differently.
    absl::string_view name;
    size_t index = 0;
  };

  char separator = ',';
  // Fields in the header, less any empty ones at its end.
  size_t width = 0;
  std::vector<Column> columns = {};
};

// One line of a table. Its errors name the column and quote the value.
class TableRow {
 public:
  // InvalidArgument for a row of sums, or one with too few or too many fields.
  // `layout` must outlive the row.
  static absl::StatusOr<TableRow> Parse(const TableLayout& layout,
                                        absl::string_view line);

  // Reads numbers and dates in `notation`, which must outlive the row. Without
  // one, numbers must be plain, and Timestamp must not be called.
  void set_notation(Notation& notation) { notation_ = &notation; }

  // Whether the row has only separators, as spreadsheets write an empty row.
  bool blank() const { return blank_; }

  // The cell in `column`, or "" if there is no such column. Requires !blank().
  absl::string_view Text(absl::string_view column) const;
  absl::StatusOr<uint64_t> Count(absl::string_view column) const;
  absl::StatusOr<int32_t> Integer(absl::string_view column) const;
  // Reads a number that may have a fraction, times 10^9.
  absl::StatusOr<uint64_t> Billionths(absl::string_view column) const;
  // `unit` is a power of ten.
  absl::StatusOr<Nanos> Time(absl::string_view column, Nanos unit) const;
  absl::StatusOr<Nanos> Microseconds(absl::string_view column) const;
  absl::StatusOr<Nanos> Seconds(absl::string_view column) const;
  absl::StatusOr<Nanos> Timestamp(absl::string_view column) const;

 private:
  TableRow(const TableLayout& layout, std::vector<std::string> fields,
           bool blank)
      : layout_(&layout), fields_(std::move(fields)), blank_(blank) {}

  // Calls `parse(column, text)` with the cell as a plain number.
  template <typename Parser>
  auto Number(absl::string_view column, bool prefer_point, Parser parse) const
      -> decltype(parse(column, column));

  const TableLayout* layout_;
  Notation* notation_ = nullptr;
  std::vector<std::string> fields_;
  bool blank_;
};

// The number of fields, less any empty ones at the end.
size_t UsedWidth(const std::vector<std::string>& fields);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_TABLE_H_
