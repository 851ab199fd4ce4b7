// The Mooncake format: a JSON object on each line.

#ifndef BERTH_WORKLOAD_TRACES_MOONCAKE_READER_H_
#define BERTH_WORKLOAD_TRACES_MOONCAKE_READER_H_

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "workload/traces/line_reader.h"
#include "workload/traces/token_model.h"
#include "workload/traces/trace.h"

namespace berth::workload {

// A record needs two levels of nesting. The rest is for ignored keys.
inline constexpr int kMaxJsonDepth = 32;

// True even for a malformed record, so that one is not skipped as a title line.
bool LooksLikeJson(absl::string_view line);

// Reads the current line and all that follow. After an error, `lines` is on the
// line that caused it.
absl::StatusOr<Trace> ReadMooncake(LineReader& lines, const TokenModel& tokens);

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_MOONCAKE_READER_H_
