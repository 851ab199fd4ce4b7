#include "workload/traces/json_formats.h"

#include <chrono>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/status_macros.h"
#include "workload/traces/number.h"
#include "workload/traces/text.h"

namespace berth::workload {
namespace {

absl::StatusOr<uint64_t> LastCount(const JsonField& field) {
  return ParseCount(field.name, field.values.back());
}

// Nullopt for -1 or null, which is the parent of a conversation's first turn.
std::optional<uint64_t> ChatId(const JsonField& field) {
  const std::string& text = field.values.back();
  if (text.empty() || text == "null" || absl::StartsWith(text, "-"))
    return std::nullopt;
  const absl::StatusOr<uint64_t> number = LastCount(field);
  return number.ok() ? *number : AffinityKeyOf(text);
}

}  // namespace

absl::Status JsonTraceBuilder::Add(const JsonRecord& record, uint64_t line) {
  if (!builder_) {
    is_bailian_ = record.parent_chat_id.present;
    builder_ = is_bailian_ ? TraceBuilder("bailian", "seconds")
                           : TraceBuilder("mooncake", "milliseconds");
  }
  BERTH_RETURN_IF_ERROR(CheckKeys(record));
  BERTH_ASSIGN_OR_RETURN(
      const Nanos arrival,
      ParseTime(record.timestamp.name, record.timestamp.values.back(),
                std::chrono::milliseconds(is_bailian_ ? 1000 : 1)));
  BERTH_ASSIGN_OR_RETURN(const uint64_t input, LastCount(record.input_length));
  BERTH_ASSIGN_OR_RETURN(const uint64_t output,
                         LastCount(record.output_length));
  BERTH_ASSIGN_OR_RETURN(TraceRequest request,
                         RequestForTokens(tokens_, arrival, input, output));
  request.line = line;
  if (is_bailian_) {
    request.affinity_key = ChatId(record.chat_id);
    const std::optional<uint64_t> parent = ChatId(record.parent_chat_id);
    if (request.affinity_key && parent) {
      const uint64_t own = FirstTurn(*request.affinity_key);
      if (const uint64_t first = FirstTurn(*parent); first != own)
        earlier_turn_[own] = first;
    }
  } else if (!record.hash_ids.values.empty()) {
    // Take the key from the second hash, as all prompts share the first.
    BERTH_ASSIGN_OR_RETURN(request.affinity_key, LastCount(record.hash_ids));
  }
  return builder_->Add(request);
}

absl::StatusOr<Trace> JsonTraceBuilder::Finish() && {
  if (!builder_) return absl::InvalidArgumentError("the trace has no records");
  Trace trace = std::move(*builder_).Finish();
  // Only now, since a turn's parent may come later in the file.
  for (TraceRequest& request : trace.requests) {
    if (request.affinity_key)
      request.affinity_key = FirstTurn(*request.affinity_key);
  }
  return trace;
}

absl::Status JsonTraceBuilder::CheckKeys(const JsonRecord& record) const {
  const auto missing = [this](const JsonField& field) {
    return absl::InvalidArgumentError(
        absl::StrCat("the object has no key ", field.name, ", which the ",
                     is_bailian_ ? "bailian" : "mooncake", " format needs"));
  };
  for (const JsonField* field :
       {&record.timestamp, &record.input_length, &record.output_length}) {
    if (!field->present) return missing(*field);
  }
  if (is_bailian_) {
    if (!record.chat_id.present) return missing(record.chat_id);
    if (!record.parent_chat_id.present) return missing(record.parent_chat_id);
  } else if (record.parent_chat_id.present) {
    return absl::InvalidArgumentError(
        "the object has parent_chat_id, as in a bailian trace, which counts "
        "seconds; those above are as in a mooncake trace, which counts "
        "milliseconds");
  }
  return absl::OkStatus();
}

uint64_t JsonTraceBuilder::FirstTurn(uint64_t chat) {
  uint64_t first = chat;
  while (earlier_turn_.contains(first)) first = earlier_turn_[first];
  // Shorten the path, or a long conversation would take quadratic time.
  while (chat != first) chat = std::exchange(earlier_turn_[chat], first);
  return first;
}

}  // namespace berth::workload
