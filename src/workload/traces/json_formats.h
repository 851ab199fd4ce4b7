// The JSON trace formats: Mooncake's and Qwen-Bailian's.

#ifndef BERTH_WORKLOAD_TRACES_JSON_FORMATS_H_
#define BERTH_WORKLOAD_TRACES_JSON_FORMATS_H_

#include <cstdint>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "workload/traces/json_record.h"
#include "workload/traces/token_model.h"
#include "workload/traces/trace.h"
#include "workload/traces/trace_builder.h"

namespace berth::workload {

// The formats share their main keys, but not their unit of time. A trace is
// Bailian's if its first record has the key parent_chat_id.
class JsonTraceBuilder {
 public:
  explicit JsonTraceBuilder(const TokenModel& tokens) : tokens_(tokens) {}

  absl::Status Add(const JsonRecord& record, uint64_t line);
  absl::StatusOr<Trace> Finish() &&;

 private:
  absl::Status CheckKeys(const JsonRecord& record) const;
  // The id of the first turn of the conversation that has the turn `chat`.
  uint64_t FirstTurn(uint64_t chat);

  TokenModel tokens_;
  bool is_bailian_ = false;
  // Made at the first record.
  std::optional<TraceBuilder> builder_;
  // For each turn but a first one, an earlier turn of its conversation.
  absl::flat_hash_map<uint64_t, uint64_t> earlier_turn_;
};

}  // namespace berth::workload

#endif  // BERTH_WORKLOAD_TRACES_JSON_FORMATS_H_
