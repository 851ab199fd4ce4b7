#ifndef BERTH_CORE_PRINTABLE_H_
#define BERTH_CORE_PRINTABLE_H_

#include <string>

#include "absl/strings/string_view.h"

namespace berth::internal {

// Escapes control characters and bytes that are not UTF-8, so that printing
// `text` can neither start a new line nor send escape sequences to a terminal.
std::string Printable(absl::string_view text);

}  // namespace berth::internal

#endif  // BERTH_CORE_PRINTABLE_H_
