#ifndef BERTH_WORKLOAD_TRACES_TEXT_H_
#define BERTH_WORKLOAD_TRACES_TEXT_H_

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"
#include "core/printable.h"

namespace berth::workload {

using internal::Printable;

bool IsUtf8(absl::string_view text);

// Quotes `text` for an error message, shortened and printable.
std::string Quote(absl::string_view text);

// An integer is used as the key directly. Other text is hashed, to the same
// value in every run.
uint64_t AffinityKeyOf(absl::string_view text);

// Lower-cases a column name or key, and drops spaces and punctuation:
// "ContextTokens" and "Context tokens" both give "contexttokens".
std::string CanonicalName(absl::string_view name);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_TEXT_H_
