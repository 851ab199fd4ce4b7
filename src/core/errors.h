#ifndef BERTH_CORE_ERRORS_H_
#define BERTH_CORE_ERRORS_H_

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "berth/reason.h"
#include "core/admission_limiter.h"

namespace berth::internal {

absl::Status WithReason(absl::Status status, Reason reason);
absl::Status Unavailable(Reason reason, absl::string_view message);
// ResourceExhausted, for a request that cannot fit however long it waits.
absl::Status NeverFits(absl::string_view message);

absl::Status NoThread(absl::string_view purpose);

absl::Status ShutDownError();

// The error for a request that `limiter` refused. `queue` names its queue.
absl::Status AdmissionError(const AdmissionLimiter& limiter,
                            absl::string_view queue);

// The same status, with "`context`: " before its message.
absl::Status Annotate(const absl::Status& status, absl::string_view context);

}  // namespace berth::internal

#endif  // BERTH_CORE_ERRORS_H_
