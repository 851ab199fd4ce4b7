#ifndef BERTH_WORKLOAD_TRACES_CSV_H_
#define BERTH_WORKLOAD_TRACES_CSV_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace berth::workload {

// The fields of one line, unquoted and without the spaces around them. Empty
// fields are kept. InvalidArgument if the quoting is malformed.
absl::StatusOr<std::vector<std::string>> SplitFields(absl::string_view line,
                                                     char separator);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_CSV_H_
