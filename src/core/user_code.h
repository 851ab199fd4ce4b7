#ifndef BERTH_CORE_USER_CODE_H_
#define BERTH_CORE_USER_CODE_H_

#include <exception>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/log.h"

namespace berth::internal {

// Whether this thread is in a function given to Device::Submit or Stream::Call.
// Other requests may be waiting for the function, so the thread would deadlock
// if it waited for a request, or for a service to stop.
inline thread_local bool in_launch = false;
inline thread_local bool in_stream_function = false;

// Calls application code that returns a status, and turns an exception into an
// Internal error. `what` names the code in the message.
template <typename Function>
auto CatchAsStatus(const char* what, Function function)
    -> decltype(function()) {
  try {
    return function();
  } catch (const std::exception& error) {
    return absl::InternalError(absl::StrCat(what, " threw: ", error.what()));
  } catch (...) {
    return absl::InternalError(absl::StrCat(what, " threw"));
  }
}

// Calls application code on one of Berth's threads, and logs any exception:
// there is no caller to throw to, and other callbacks must still run.
template <typename Function>
void CallUserCode(const char* what, Function&& function) {
  const absl::Status status = CatchAsStatus(what, [&] {
    function();
    return absl::OkStatus();
  });
  if (!status.ok()) Log(LogLevel::kWarning, status.message());
}

}  // namespace berth::internal

#endif  // BERTH_CORE_USER_CODE_H_
