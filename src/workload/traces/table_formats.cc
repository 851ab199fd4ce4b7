#include "workload/traces/table_formats.h"

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "berth/device_set.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "workload/traces/text.h"

namespace berth::workload {
namespace {

absl::StatusOr<TraceRequest> ReadBerth(const TableRow& row, const TokenModel&) {
  TraceRequest request;
  BERTH_ASSIGN_OR_RETURN(request.arrival, row.Microseconds("arrival_us"));
  BERTH_ASSIGN_OR_RETURN(request.bytes, row.Count("bytes"));
  BERTH_ASSIGN_OR_RETURN(request.duration, row.Microseconds("duration_us"));
  BERTH_RETURN_IF_ERROR(ReadHints(row, "affinity_key", "priority", request));
  return request;
}

absl::StatusOr<TraceRequest> ReadAzure(const TableRow& row,
                                       const TokenModel& tokens) {
  BERTH_ASSIGN_OR_RETURN(const Nanos arrival, row.Timestamp("TIMESTAMP"));
  BERTH_ASSIGN_OR_RETURN(const uint64_t input, row.Count("ContextTokens"));
  BERTH_ASSIGN_OR_RETURN(const uint64_t output, row.Count("GeneratedTokens"));
  return RequestForTokens(tokens, arrival, input, output);
}

absl::StatusOr<TraceRequest> ReadBurstGpt(const TableRow& row,
                                          const TokenModel& tokens) {
  BERTH_ASSIGN_OR_RETURN(const Nanos arrival, row.Seconds("Timestamp"));
  BERTH_ASSIGN_OR_RETURN(const uint64_t input, row.Count("Request tokens"));
  BERTH_ASSIGN_OR_RETURN(const uint64_t output, row.Count("Response tokens"));
  BERTH_ASSIGN_OR_RETURN(TraceRequest request,
                         RequestForTokens(tokens, arrival, input, output));
  BERTH_RETURN_IF_ERROR(ReadHints(row, "Session ID", "", request));
  return request;
}

absl::StatusOr<TraceRequest> ReadVidur(const TableRow& row,
                                       const TokenModel& tokens) {
  BERTH_ASSIGN_OR_RETURN(const Nanos arrival, row.Seconds("arrived_at"));
  BERTH_ASSIGN_OR_RETURN(const uint64_t input, row.Count("num_prefill_tokens"));
  BERTH_ASSIGN_OR_RETURN(const uint64_t output, row.Count("num_decode_tokens"));
  return RequestForTokens(tokens, arrival, input, output);
}

// minimalloc's times are logical steps. A step is taken to be a microsecond.
absl::StatusOr<TraceRequest> ReadMinimalloc(const TableRow& row,
                                            const TokenModel&) {
  BERTH_ASSIGN_OR_RETURN(const Nanos lower, row.Microseconds("lower"));
  BERTH_ASSIGN_OR_RETURN(const Nanos upper, row.Microseconds("upper"));
  BERTH_ASSIGN_OR_RETURN(const uint64_t size, row.Count("size"));
  if (upper < lower) {
    return absl::InvalidArgumentError(
        absl::StrCat("upper ", Quote(row.Text("upper")), " is before lower ",
                     Quote(row.Text("lower"))));
  }
  return TraceRequest{
      .arrival = lower, .duration = upper - lower, .bytes = size};
}

absl::StatusOr<uint64_t> CountUpTo(const TableRow& row,
                                   absl::string_view column, uint64_t most) {
  BERTH_ASSIGN_OR_RETURN(const uint64_t count, row.Count(column));
  if (count <= most) return count;
  return absl::InvalidArgumentError(absl::StrCat(
      column, " ", Quote(row.Text(column)), " is above the limit of ", most));
}

// Alibaba's jobs ask for thousandths of a GPU, assumed here to have 80000 MiB.
absl::StatusOr<TraceRequest> ReadAlibaba(const TableRow& row,
                                         const TokenModel&) {
  constexpr uint64_t kBytesPerMilli = 80 * internal::kMiB;
  constexpr Nanos kShortest = std::chrono::seconds(1);
  BERTH_ASSIGN_OR_RETURN(const uint64_t gpus,
                         CountUpTo(row, "num_gpu", DeviceSet::kCapacity));
  if (gpus == 0) return TraceRequest{.parts = 0};
  BERTH_ASSIGN_OR_RETURN(const uint64_t milli,
                         CountUpTo(row, "gpu_milli", 1000));
  BERTH_ASSIGN_OR_RETURN(const Nanos created, row.Seconds("creation_time"));
  BERTH_ASSIGN_OR_RETURN(const Nanos deleted, row.Seconds("deletion_time"));
  return TraceRequest{.arrival = created,
                      .duration = std::max(deleted - created, kShortest),
                      .bytes = milli * kBytesPerMilli,
                      .parts = static_cast<uint32_t>(gpus)};
}

}  // namespace

absl::Status ReadHints(const TableRow& row, absl::string_view key_column,
                       absl::string_view priority_column,
                       TraceRequest& request) {
  if (const absl::string_view key = row.Text(key_column); !key.empty()) {
    request.affinity_key = AffinityKeyOf(key);
  }
  if (!row.Text(priority_column).empty()) {
    BERTH_ASSIGN_OR_RETURN(request.priority, row.Integer(priority_column));
  }
  return absl::OkStatus();
}

std::span<const TableFormat> TableFormats() {
  static const auto* const formats = new std::vector<TableFormat>{
      {"berth",
       "microseconds",
       {"arrival_us", "bytes", "duration_us"},
       {"affinity_key", "tenant", "priority", std::string{kCompleteColumn}},
       ReadBerth,
       "tenant"},
      {"azure",
       "dates",
       {"TIMESTAMP", "ContextTokens", "GeneratedTokens"},
       {},
       ReadAzure},
      {"minimalloc", "steps", {"lower", "upper", "size"}, {}, ReadMinimalloc},
      {"alibaba",
       "seconds",
       {"num_gpu", "gpu_milli", "creation_time", "deletion_time"},
       {"qos"},
       ReadAlibaba,
       "qos"},
      {"burstgpt",
       "seconds",
       {"Timestamp", "Request tokens", "Response tokens"},
       {"Session ID"},
       ReadBurstGpt},
      {"vidur",
       "seconds",
       {"arrived_at", "num_prefill_tokens", "num_decode_tokens"},
       {},
       ReadVidur},
      {"rmm", "times of day", {"Thread", "Time", "Action", "Pointer", "Size"}},
  };
  return *formats;
}

}  // namespace berth::workload
