// Parses the JSON objects of a trace, keeping the keys that a format uses.

#ifndef BERTH_WORKLOAD_TRACES_JSON_RECORD_H_
#define BERTH_WORKLOAD_TRACES_JSON_RECORD_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "workload/traces/line_reader.h"

namespace berth::workload {

// A record needs two levels of nesting. The rest is for ignored keys.
inline constexpr int kMaxJsonDepth = 32;

// The values of one key, as text. Of a list, only the first two are kept.
struct JsonField {
  absl::string_view name;
  bool is_list = false;
  bool present = false;
  std::vector<std::string> values = {};
};

struct JsonRecord {
  JsonField timestamp = {"timestamp"};
  JsonField input_length = {"input_length"};
  JsonField output_length = {"output_length"};
  JsonField hash_ids = {"hash_ids", /*is_list=*/true};
  JsonField chat_id = {"chat_id"};
  JsonField parent_chat_id = {"parent_chat_id"};
};

// True even for a malformed record, so that one is not skipped as a title line.
bool LooksLikeJson(absl::string_view line);
// Whether an array of objects follows the current line.
bool JsonArrayFollows(LineReader& lines);

// Each function calls `handle` for each record. During that call, and after an
// error, `lines` has the number of the line in question.
using JsonRecordHandler = absl::FunctionRef<absl::Status(const JsonRecord&)>;
// Reads an object from the current line, and from each that follows.
absl::Status ReadJsonLines(LineReader& lines, JsonRecordHandler handle);
// Requires JsonArrayFollows(lines).
absl::Status ReadJsonArray(LineReader& lines, JsonRecordHandler handle);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_JSON_RECORD_H_
