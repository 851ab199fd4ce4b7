#include "core/printable.h"

#include <boost/nowide/utf/utf.hpp>
#include <cstdint>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace berth::internal {

std::string Printable(absl::string_view text) {
  namespace utf = boost::nowide::utf;
  std::string printable;
  for (const char* next = text.begin(); next != text.end();) {
    const char* const start = next;
    const utf::code_point code =
        utf::utf_traits<char>::decode(next, text.end());
    const bool is_control = code < 0x20 || (code >= 0x7F && code < 0xA0);
    if (utf::is_valid_codepoint(code) && !is_control) {
      printable.append(start, next);
    } else {
      absl::StrAppendFormat(&printable, "\\x%02x",
                            static_cast<uint8_t>(*start));
      next = start + 1;
    }
  }
  return printable;
}

std::string QuoteName(absl::string_view name) {
  constexpr size_t kMostBytes = 256;
  return absl::StrCat("\"",
                      absl::Utf8SafeCHexEscape(name.substr(0, kMostBytes)),
                      name.size() > kMostBytes ? "...\"" : "\"");
}

}  // namespace berth::internal
