#include "core/errors.h"

#include <string>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/host_limits.h"

namespace berth {
namespace {

constexpr absl::string_view kReasonPayload = "berth.Reason";

}  // namespace

Reason ReasonOf(const absl::Status& status) {
  const auto payload = status.GetPayload(kReasonPayload);
  if (!payload || payload->size() != 1) return Reason::kNone;
  return static_cast<Reason>((*payload)[0] - '0');
}

namespace internal {

absl::Status WithReason(absl::Status status, Reason reason) {
  if (reason != Reason::kNone) {
    status.SetPayload(kReasonPayload,
                      absl::Cord(absl::StrCat(static_cast<int>(reason))));
  }
  return status;
}

absl::Status Unavailable(Reason reason, absl::string_view message) {
  return WithReason(absl::UnavailableError(message), reason);
}

absl::Status NeverFits(absl::string_view message) {
  return WithReason(absl::ResourceExhaustedError(message), Reason::kNeverFits);
}

absl::Status NoThread(absl::string_view purpose) {
  return absl::ResourceExhaustedError(absl::StrCat(
      "cannot start a thread for ", purpose, ": ", DescribeThreadLimits()));
}

absl::Status ShutDownError() {
  return absl::FailedPreconditionError("the service has shut down");
}

absl::Status AdmissionError(const AdmissionLimiter& limiter,
                            absl::string_view queue) {
  if (limiter.closed()) return ShutDownError();
  std::string text = absl::StrFormat("the queue of %s is at its limit of %d",
                                     queue, limiter.limit());
  if (limiter.byte_limit() != AdmissionLimiter::kNoLimit) {
    absl::StrAppendFormat(&text, " requests or %d bytes, with %d and %d",
                          limiter.byte_limit(), limiter.depth(),
                          limiter.bytes());
  }
  return Unavailable(Reason::kQueueFull, text);
}

absl::Status Annotate(const absl::Status& status, absl::string_view context) {
  if (status.ok()) return status;
  absl::Status result(status.code(),
                      absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload([&](absl::string_view type, const absl::Cord& payload) {
    result.SetPayload(type, payload);
  });
  return result;
}

}  // namespace internal
}  // namespace berth
