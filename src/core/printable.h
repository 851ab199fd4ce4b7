#ifndef BERTH_CORE_PRINTABLE_H_
#define BERTH_CORE_PRINTABLE_H_

#include <string>

#include "absl/strings/string_view.h"

namespace berth::internal {

// Escapes control characters and bytes that are not UTF-8, so that printing
// `text` can neither start a new line nor send escape sequences to a terminal.
std::string Printable(absl::string_view text);

// Quotes a user's name for a message, escaped and limited in length.
std::string QuoteName(absl::string_view name);

}  // namespace berth::internal

#endif  // BERTH_CORE_PRINTABLE_H_
