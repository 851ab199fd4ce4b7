#include "workload/traces/csv.h"

#include <cstddef>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/status_macros.h"
#include "workload/traces/text.h"

namespace berth::workload {
namespace {

// Removes an unquoted field from the front of `rest`, and returns it.
absl::string_view ConsumeBare(absl::string_view& rest, char separator) {
  const absl::string_view bare = rest.substr(0, rest.find(separator));
  rest.remove_prefix(bare.size());
  return absl::StripAsciiWhitespace(bare);
}

// As ConsumeBare, for a quoted field. `rest` starts after the opening quote.
absl::StatusOr<std::string> ConsumeQuoted(absl::string_view& rest,
                                          char separator) {
  std::string field;
  while (true) {
    const size_t quote = rest.find('"');
    if (quote == absl::string_view::npos) {
      return absl::InvalidArgumentError(
          "a quote is not closed on its line; a field cannot span lines");
    }
    absl::StrAppend(&field, rest.substr(0, quote));
    rest.remove_prefix(quote + 1);
    if (!absl::ConsumePrefix(&rest, "\"")) break;
    field += '"';
  }
  const absl::string_view after = ConsumeBare(rest, separator);
  if (!after.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quote(after), " follows a closing quote"));
  }
  absl::StripAsciiWhitespace(&field);
  return field;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> SplitFields(absl::string_view line,
                                                     char separator) {
  std::vector<std::string> fields;
  while (true) {
    while (absl::ConsumePrefix(&line, " ")) {
    }
    if (absl::ConsumePrefix(&line, "\"")) {
      BERTH_ASSIGN_OR_RETURN(fields.emplace_back(),
                             ConsumeQuoted(line, separator));
    } else {
      fields.emplace_back(ConsumeBare(line, separator));
    }
    if (line.empty()) return fields;
    line.remove_prefix(1);
  }
}

}  // namespace berth::workload
