#include "workload/traces/token_model.h"

#include "absl/numeric/int128.h"
#include "absl/strings/str_format.h"
#include "core/status_macros.h"

namespace berth::workload {

absl::StatusOr<TraceRequest> RequestForTokens(const TokenModel& model,
                                              Nanos arrival,
                                              uint64_t input_tokens,
                                              uint64_t output_tokens) {
  BERTH_CHECK(model.block_tokens > 0);
  const auto overflow = [&](absl::string_view what) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the %s of %d input and %d output tokens overflows",
                        what, input_tokens, output_tokens));
  };
  const absl::uint128 input = input_tokens;
  const absl::uint128 output = output_tokens;

  const absl::uint128 blocks =
      (input + output + model.block_tokens - 1) / model.block_tokens;
  const absl::uint128 tokens = blocks * model.block_tokens;
  if (tokens > UINT64_MAX) return overflow("size");
  const absl::uint128 bytes = tokens * model.bytes_per_token;
  if (bytes > UINT64_MAX) return overflow("size");

  const absl::uint128 nanos = input * model.input_token_time.count() +
                              output * model.output_token_time.count();
  if (nanos > INT64_MAX) return overflow("duration");

  return TraceRequest{.arrival = arrival,
                      .duration = Nanos(absl::Uint128Low64(nanos)),
                      .bytes = absl::Uint128Low64(bytes)};
}

}  // namespace berth::workload
