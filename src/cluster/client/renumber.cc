#include "cluster/client/renumber.h"

#include <charconv>
#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "core/errors.h"

namespace berth::cluster {

absl::Status RenumberDevices(const absl::Status& status, int first) {
  if (status.ok() || first == 0) return status;
  const absl::string_view message = status.message();
  std::string text;
  bool quoted = false;
  for (const char* next = message.begin(); next != message.end();) {
    const char c = *next++;
    text += c;
    if (c == '"') quoted = !quoted;
    if (c == '\\' && next != message.end()) text += *next++;
    if (quoted || !text.ends_with("device ")) continue;
    uint32_t number = 0;
    const auto [end, error] = std::from_chars(next, message.end(), number);
    if (error != std::errc()) continue;
    absl::StrAppend(&text, int64_t{number} + first);
    next = end;
  }
  return internal::WithReason({status.code(), text}, ReasonOf(status));
}

}  // namespace berth::cluster
