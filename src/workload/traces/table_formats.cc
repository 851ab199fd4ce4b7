#include "workload/traces/table_formats.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "berth/device_set.h"
#include "core/size.h"
#include "core/status_macros.h"
#include "workload/traces/number.h"
#include "workload/traces/text.h"

namespace berth::workload {
namespace {

// An integer is used as the key directly. Other text is hashed with FNV-1a,
// which unlike absl::Hash gives the same value in every run.
uint64_t AffinityKeyOf(absl::string_view text) {
  if (uint64_t number = 0; absl::SimpleAtoi(text, &number)) return number;
  uint64_t hash = 0xCBF29CE484222325;
  for (const char c : text) {
    hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001B3;
  }
  return hash;
}

absl::StatusOr<TraceRequest> ReadBerth(const TableRow& row, const TokenModel&) {
  TraceRequest request;
  BERTH_ASSIGN_OR_RETURN(request.arrival, row.Microseconds("arrival_us"));
  BERTH_ASSIGN_OR_RETURN(request.bytes, row.Count("bytes"));
  BERTH_ASSIGN_OR_RETURN(request.duration, row.Microseconds("duration_us"));
  if (const absl::string_view key = row.Text("affinity_key"); !key.empty()) {
    request.affinity_key = AffinityKeyOf(key);
  }
  if (const absl::string_view text = row.Text("priority"); !text.empty()) {
    BERTH_ASSIGN_OR_RETURN(request.priority, ParseInteger("priority", text));
  }
  return request;
}

absl::StatusOr<TraceRequest> ReadAzure(const TableRow& row,
                                       const TokenModel& tokens) {
  BERTH_ASSIGN_OR_RETURN(const Nanos arrival, row.Timestamp("TIMESTAMP"));
  BERTH_ASSIGN_OR_RETURN(const uint64_t input, row.Count("ContextTokens"));
  BERTH_ASSIGN_OR_RETURN(const uint64_t output, row.Count("GeneratedTokens"));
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

using Names = std::array<absl::string_view, 3>;
constexpr Names kBerth = {"arrival_us", "bytes", "duration_us"};
constexpr std::array<absl::string_view, 4> kBerthOptional = {
    "affinity_key", "tenant", "priority", kCompleteColumn};
constexpr Names kAzure = {"TIMESTAMP", "ContextTokens", "GeneratedTokens"};
constexpr Names kMinimalloc = {"lower", "upper", "size"};
constexpr std::array<absl::string_view, 4> kAlibaba = {
    "num_gpu", "gpu_milli", "creation_time", "deletion_time"};
constexpr std::array<absl::string_view, 1> kAlibabaOptional = {"qos"};

constexpr std::array kFormats = {
    TableFormat{"berth", kBerth, kBerthOptional, ReadBerth, "tenant"},
    TableFormat{"azure", kAzure, {}, ReadAzure},
    TableFormat{"minimalloc", kMinimalloc, {}, ReadMinimalloc},
    TableFormat{"alibaba", kAlibaba, kAlibabaOptional, ReadAlibaba, "qos"},
};

}  // namespace

std::span<const TableFormat> TableFormats() { return kFormats; }

}  // namespace berth::workload
