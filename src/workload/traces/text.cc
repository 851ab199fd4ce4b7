#include "workload/traces/text.h"

#include <algorithm>
#include <boost/nowide/utf/utf.hpp>
#include <cstddef>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace berth::workload {

bool IsUtf8(absl::string_view text) {
  namespace utf = boost::nowide::utf;
  for (const char* next = text.begin(); next != text.end();) {
    if (!utf::is_valid_codepoint(
            utf::utf_traits<char>::decode(next, text.end())))
      return false;
  }
  return true;
}

std::string Quote(absl::string_view text) {
  size_t size = std::min<size_t>(text.size(), 48);
  // Finish the last character, which has at most three more bytes.
  for (const size_t most = std::min(text.size(), size + 3);
       size < most &&
       boost::nowide::utf::utf_traits<char>::is_trail(text[size]);) {
    ++size;
  }
  return absl::StrCat(
      "\"",
      Printable(absl::StrReplaceAll(text.substr(0, size), {{"\\", "\\\\"},
                                                           {"\"", "\\\""},
                                                           {"\t", "\\t"},
                                                           {"\n", "\\n"},
                                                           {"\r", "\\r"}})),
      size < text.size() ? "...\"" : "\"");
}

// FNV-1a, since absl::Hash differs from run to run.
uint64_t AffinityKeyOf(absl::string_view text) {
  if (uint64_t number = 0; absl::SimpleAtoi(text, &number)) return number;
  uint64_t hash = 0xCBF29CE484222325;
  for (const char c : text) {
    hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001B3;
  }
  return hash;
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
