#include "berth/stream.h"

#include <memory>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/fork.h"
#include "core/status_macros.h"
#include "core/user_code.h"
#include "service/access.h"
#include "service/copy_request.h"
#include "service/stream_function.h"

namespace berth {

using internal::Access;
using internal::Station;

namespace {
thread_local bool in_stream_function = false;
}  // namespace

bool internal::IsInStreamFunction() { return in_stream_function; }

absl::StatusOr<Stream> Stream::Create(const Device& device,
                                      StreamOptions options) {
  BERTH_ASSIGN_OR_RETURN(std::shared_ptr<Station> station,
                         Access::StationOf(device));
  BERTH_ASSIGN_OR_RETURN(auto stream, station->Ask([&] {
    return station->processor().CreateStream(options.high_priority);
  }));
  return Stream(std::move(station), std::move(stream));
}

absl::StatusOr<Stream> Stream::Wrap(const Device& device, StreamView stream) {
  BERTH_ASSIGN_OR_RETURN(std::shared_ptr<Station> station,
                         Access::StationOf(device));
  BERTH_RETURN_IF_ERROR(internal::CheckOwns(station->processor(), stream));
  BERTH_ASSIGN_OR_RETURN(auto wrapped, station->Ask([&] {
    return station->processor().WrapStream(stream);
  }));
  return Stream(std::move(station), std::move(wrapped));
}

Stream::Stream(std::shared_ptr<Station> station,
               std::shared_ptr<backend::Stream> stream)
    : station_(std::move(station)),
      stream_(internal::LeakInChild(std::move(stream))),
      view_(stream_->handle(), station_->backend_name(),
            station_->processor().properties().ordinal) {}

int Stream::device() const { return station_->device(); }

absl::StatusOr<bool> Stream::Query() const {
  return station_->Ask([&] { return stream_->Query(); });
}

absl::Status Stream::Synchronize() const {
  return station_->Ask([&] { return stream_->Synchronize(); });
}

absl::Status Stream::Wait(After after) const {
  if (after.kind() == After::Kind::kNothing) return absl::OkStatus();
  BERTH_RETURN_IF_ERROR(internal::CheckFollows(station_->processor(), after));
  return station_->Ask([&] { return stream_->Wait(after); });
}

// A GPU's stream must not wait for a flag or a host function: freeing memory
// would wait for that stream, and meanwhile block the copy from being queued.
absl::Status Stream::Wait(const Future<void>& copy) const {
  if (station_->forked()) return internal::ForkedError();
  if (copy.ready()) return absl::OkStatus();
  if (internal::Launcher::IsInLaunch()) {
    return absl::FailedPreconditionError(
        "a launch cannot wait for a request, which may be waiting for it: list "
        "the buffer instead");
  }
  // This refuses a stream that is capturing.
  BERTH_RETURN_IF_ERROR(Query().status());
  const internal::StatePtr<void>& state = Access::StateOf(copy);
  if (station_->processor().properties().capabilities.host_addressable) {
    return Call([state] { state->WaitFor(absl::InfiniteDuration()); });
  }
  auto* const request = dynamic_cast<internal::CopyRequest*>(state.get());
  if (request == nullptr || !request->HoldBack(*stream_, *station_))
    copy.WaitFor(absl::InfiniteDuration());
  return absl::OkStatus();
}

absl::Status Stream::Call(absl::AnyInvocable<void()> function) const {
  if (function == nullptr)
    return absl::InvalidArgumentError("the function is null");
  return station_->Ask([&] {
    return stream_->Call([call = std::move(function),
                          running = station_->stream_functions]() mutable {
      if (!running->TryBegin()) return;
      in_stream_function = true;
      internal::CallUserCode("a function on a stream", call);
      in_stream_function = false;
      running->End();
    });
  });
}

}  // namespace berth
