// The back-end interface, as the library itself uses it.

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

// Whether `after` is of the processor's back end, which has streams.
inline bool CanFollow(const Processor& processor, After after) {
  const DeviceProperties& own = processor.properties();
  return own.capabilities.streams &&
         (*after.backend() == '\0' || own.backend == after.backend());
}

// The same, as Unimplemented.
inline absl::Status CheckFollows(const Processor& processor, After after) {
  if (CanFollow(processor, after)) return absl::OkStatus();
  const std::string& own = processor.properties().backend;
  return absl::UnimplementedError(
      processor.properties().capabilities.streams
          ? absl::StrCat("the ", own, " back end cannot follow a ",
                         after.backend(), " stream or event")
          : absl::StrCat("the ", own, " back end has no streams"));
}

// That, and that the stream is not known to be another processor's.
inline absl::Status CheckOwns(const Processor& processor, StreamView stream) {
  BERTH_RETURN_IF_ERROR(CheckFollows(processor, stream));
  const DeviceProperties& own = processor.properties();
  if (stream.ordinal() < 0 || stream.ordinal() == own.ordinal)
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the stream is of ", own.backend, ":", stream.ordinal(),
                   ", not ", own.backend, ":", own.ordinal));
}

// A back end can be the application's code, and must not take an actor down.
template <typename Call>
auto CallBackend(Call call) -> decltype(call()) {
  return CatchAsStatus("the back end", std::move(call));
}

inline absl::StatusOr<bool> HasPassed(Fence& fence) {
  return CallBackend([&] { return fence.Passed(); });
}

// Whether the work before a fence is sure to be over, given what Passed said.
// After an error that is not fatal it may still be running.
inline bool HasStopped(const absl::StatusOr<bool>& passed) {
  return passed.ok() ? *passed : absl::IsDataLoss(passed.status());
}

}  // namespace berth::internal

#endif  // BERTH_BACKEND_BACKEND_H_
