// Short names and helpers for calling the back-end interface.

#ifndef BERTH_BACKEND_BACKEND_H_
#define BERTH_BACKEND_BACKEND_H_

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "berth/backend.h"
#include "core/status_macros.h"
#include "core/user_code.h"

namespace berth::internal {

using backend::Backend;
using backend::Batch;
using backend::CopyQueue;
using backend::Direction;
using backend::Fence;
using backend::MemorySource;
using backend::OpenOptions;
using backend::PageRange;
using backend::Processor;
using backend::QueueOptions;
using backend::Region;
using backend::Route;

// Whether `processor` has streams, and `after` belongs to the same back end.
inline bool CanWaitFor(const Processor& processor, After after) {
  const DeviceProperties& own = processor.properties();
  return own.capabilities.streams &&
         (*after.backend() == '\0' || own.backend == after.backend());
}

// Returns Unimplemented unless CanWaitFor(processor, after).
inline absl::Status CheckCanWaitFor(const Processor& processor, After after) {
  if (CanWaitFor(processor, after)) return absl::OkStatus();
  const std::string& own = processor.properties().backend;
  return absl::UnimplementedError(
      processor.properties().capabilities.streams
          ? absl::StrCat("the ", own, " back end cannot follow a ",
                         after.backend(), " stream or event")
          : absl::StrCat("the ", own, " back end has no streams"));
}

// Like CheckCanWaitFor, but also rejects a stream of another device ordinal.
inline absl::Status CheckOwns(const Processor& processor, StreamView stream) {
  BERTH_RETURN_IF_ERROR(CheckCanWaitFor(processor, stream));
  const DeviceProperties& own = processor.properties();
  if (stream.ordinal() < 0 || stream.ordinal() == own.ordinal)
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the stream is of ", own.backend, ":", stream.ordinal(),
                   ", not ", own.backend, ":", own.ordinal));
}

// Turns exceptions into statuses: a user's back end must not kill an actor.
template <typename Call>
auto CallBackend(Call call) -> decltype(call()) {
  return CatchAsStatus("the back end", std::move(call));
}

inline absl::StatusOr<bool> HasPassed(Fence& fence) {
  return CallBackend([&] { return fence.Passed(); });
}

// Whether the work before a fence has surely ended, given Fence::Passed's
// result. After a non-fatal error the work may still be running.
inline bool HasStopped(const absl::StatusOr<bool>& passed) {
  return passed.ok() ? *passed : absl::IsDataLoss(passed.status());
}

}  // namespace berth::internal

#endif  // BERTH_BACKEND_BACKEND_H_
