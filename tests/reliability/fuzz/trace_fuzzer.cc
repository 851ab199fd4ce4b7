#include <string>
#include <tuple>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "reliability/fuzz/fuzz_target.h"
#include "workload/read_text.h"

namespace berth::test {
namespace {

using workload::Nanos;
using workload::ReadText;
using workload::Trace;
using workload::TraceRequest;

// Checks that the message reads "t:LINE: cause", with LINE from 1 to `lines`.
void CheckNamesALine(const absl::Status& status, uint64_t lines) {
  const std::vector<absl::string_view> parts =
      absl::StrSplit(status.message(), ':');
  uint64_t line = 0;
  BERTH_CHECK(parts.size() >= 3 && absl::SimpleAtoi(parts[1], &line));
  BERTH_CHECK(line >= 1 && line <= lines);
}

// Checks the invariants that trace.h documents and that replay relies on.
void CheckInvariants(const Trace& trace, uint64_t lines) {
  BERTH_CHECK(!trace.requests.empty());
  BERTH_CHECK(trace.requests.front().arrival == Nanos::zero());
  BERTH_CHECK(std::is_sorted(trace.requests.begin(), trace.requests.end(),
                             [](const TraceRequest& a, const TraceRequest& b) {
                               return std::tie(a.arrival, a.line) <
                                      std::tie(b.arrival, b.line);
                             }));
  BERTH_CHECK(trace.requests.size() + trace.title_lines + trace.left_out <=
              lines);
  absl::uint128 total_bytes = 0;
  for (const TraceRequest& request : trace.requests) {
    BERTH_CHECK(request.duration >= Nanos::zero());
    BERTH_CHECK(request.duration <= Nanos::max() - request.arrival);
    BERTH_CHECK(request.tenant < trace.tenants.size());
    BERTH_CHECK(request.line >= 1 && request.line <= lines);
    BERTH_CHECK(request.parts >= 1);
    total_bytes += absl::uint128(request.bytes) * request.parts;
  }
  BERTH_CHECK(total_bytes == trace.total_bytes);
}

void CheckTrace(const std::string& text) {
  const uint64_t lines =
      1 + std::count_if(text.begin(), text.end(),
                        [](char c) { return c == '\n' || c == '\r'; });
  const absl::StatusOr<Trace> trace = ReadText(text);
  if (!trace.ok()) {
    CheckRefusal(trace.status());
    return CheckNamesALine(trace.status(), lines);
  }
  CheckInvariants(*trace, lines);

  // Blank lines at the end change nothing.
  const Trace padded = ReadText(text + "\n\n").value();
  BERTH_CHECK(padded.requests.size() == trace->requests.size());
  BERTH_CHECK(padded.total_bytes == trace->total_bytes);
}

}  // namespace
}  // namespace berth::test

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  berth::test::CheckTrace(std::string{berth::test::AsText(data, size)});
  return 0;
}
