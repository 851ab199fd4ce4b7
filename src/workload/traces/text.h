#ifndef BERTH_WORKLOAD_TRACES_TEXT_H_
#define BERTH_WORKLOAD_TRACES_TEXT_H_

#include <string>

#include "absl/strings/string_view.h"

namespace berth::workload {

// Quotes `text` for an error message, shortened and escaped to printable ASCII.
std::string Quote(absl::string_view text);

// Lower-cases a column name or key, and drops spaces and punctuation:
// "ContextTokens" and "Context tokens" both give "contexttokens".
std::string CanonicalName(absl::string_view name);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_TEXT_H_
