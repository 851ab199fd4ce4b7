// How one table writes its numbers and dates.

#ifndef BERTH_WORKLOAD_TRACES_NOTATION_H_
#define BERTH_WORKLOAD_TRACES_NOTATION_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "workload/traces/timestamp.h"
#include "workload/traces/trace.h"

namespace berth::workload {

// A cell such as 1.024 or 01/02/2024 can be read in two ways. A Notation
// assumes one, keeps to it for the rest of the table, and offers the other as
// an alternative. It then refuses any cell that contradicts its assumption, so
// the caller can read the table in each way and see which ways remain.
class Notation {
 public:
  // An error to report later, unless the rest of the table explains it.
  struct Doubt {
    uint64_t line = 0;
    absl::Status error;
  };

  // The line of the cells that follow.
  void set_line(uint64_t line) { line_ = line; }

  // Returns `text` with no thousands separators, and a point as its decimal
  // mark. With `prefer_point`, a cell such as 1.024 is a fraction, with no
  // alternative, unless an earlier cell has shown a decimal comma.
  absl::StatusOr<std::string> PlainNumber(absl::string_view name,
                                          absl::string_view text,
                                          bool prefer_point);
  // Returns the time since 1970.
  absl::StatusOr<Nanos> Timestamp(absl::string_view name,
                                  absl::string_view text);

  // Notations that made the other assumption, since the last call.
  std::vector<Notation> TakeAlternatives();

  // Whether a cell could not be read in this notation.
  bool is_ruled_out() const { return is_ruled_out_; }
  void RuleOut() { is_ruled_out_ = true; }

  // What to report if the table reads differently with `alternative`.
  const Doubt& DoubtBetween(const Notation& alternative) const {
    return decimal_mark_ != alternative.decimal_mark_ ? number_doubt_
                                                      : date_doubt_;
  }

 private:
  Notation& AddAlternative();

  uint64_t line_ = 0;
  bool is_ruled_out_ = false;
  // The decimal marks of the cells that could be read in only one way.
  bool saw_point_ = false;
  bool saw_comma_ = false;
  // The assumptions.
  std::optional<char> decimal_mark_;
  std::optional<DateOrder> date_order_;
  Doubt number_doubt_;
  Doubt date_doubt_;
  std::vector<Notation> alternatives_;
};

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_NOTATION_H_
