#include "workload/traces/text.h"

#include <cstddef>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace berth::workload {

std::string Quote(absl::string_view text) {
  constexpr size_t kMaxBytes = 48;
  return absl::StrCat("\"", absl::CHexEscape(text.substr(0, kMaxBytes)),
                      text.size() > kMaxBytes ? "...\"" : "\"");
}

std::string CanonicalName(absl::string_view name) {
  std::string canonical;
  for (const char c : name) {
    if (absl::ascii_isspace(c) || absl::ascii_ispunct(c)) continue;
    canonical += absl::ascii_tolower(c);
  }
  return canonical;
}

}  // namespace berth::workload
