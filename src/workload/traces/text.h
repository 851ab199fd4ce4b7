// Helpers for text that comes from the user.

#ifndef BERTH_WORKLOAD_TRACES_TEXT_H_
#define BERTH_WORKLOAD_TRACES_TEXT_H_

#include <string>

#include "absl/strings/string_view.h"

namespace berth::workload {

// For a message: in quotes, shortened, and all printable ASCII.
std::string Quote(absl::string_view text);

// What a column or key is known by, whatever its case and punctuation:
// "ContextTokens" and "Context tokens" both give "contexttokens".
std::string CanonicalName(absl::string_view name);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_TEXT_H_
