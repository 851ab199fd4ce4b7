#include "berth/stream.h"

#include <utility>

#include "backend/stream_observer.h"
#include "core/fork.h"
#include "core/status_macros.h"
#include "core/user_code.h"
#include "service/access.h"
#include "service/copy.h"

namespace berth {

using internal::Access;
using internal::DeviceHandle;

absl::StatusOr<Stream> Stream::Create(const Device& device,
                                      StreamOptions options) {
  BERTH_ASSIGN_OR_RETURN(std::shared_ptr<DeviceHandle> handle,
                         Access::HandleOf(device));
  BERTH_ASSIGN_OR_RETURN(auto stream, handle->CallDriver([&] {
    return handle->info.processor->CreateStream(options.high_priority);
  }));
  return Stream(std::move(handle), internal::WithObservers(std::move(stream)));
}

absl::StatusOr<Stream> Stream::Wrap(const Device& device, StreamView stream) {
  BERTH_ASSIGN_OR_RETURN(std::shared_ptr<DeviceHandle> handle,
                         Access::HandleOf(device));
  BERTH_RETURN_IF_ERROR(internal::CheckOwns(*handle->info.processor, stream));
  BERTH_ASSIGN_OR_RETURN(auto wrapped, handle->CallDriver([&] {
    return handle->info.processor->WrapStream(stream);
  }));
  return Stream(std::move(handle), std::move(wrapped));
}

Stream::Stream(std::shared_ptr<DeviceHandle> handle,
               std::shared_ptr<backend::Stream> stream)
    : device_(std::move(handle)),
      stream_(internal::LeakInChild(std::move(stream))),
      view_(stream_->handle(), device_->info.backend_name(),
            device_->info.processor->properties().ordinal) {}

int Stream::device() const { return device_->info.index; }

absl::StatusOr<bool> Stream::Query() const {
  return device_->CallDriver([&] { return stream_->Query(); });
}

absl::Status Stream::Synchronize() const {
  return device_->CallDriver([&] { return stream_->Synchronize(); });
}

absl::Status Stream::Wait(After after) const {
  if (after.kind() == After::Kind::kNothing) return absl::OkStatus();
  BERTH_RETURN_IF_ERROR(
      internal::CheckCanWaitFor(*device_->info.processor, after));
  return device_->CallDriver([&] { return stream_->Wait(after); });
}

// On a GPU, waits for the streams that run the copy, never for a flag or a host
// function. Those could deadlock: a call that frees memory would wait for this
// stream, and meanwhile keep the copy from being queued.
absl::Status Stream::Wait(const Future<void>& copy) const {
  if (device_->info.forked()) return internal::ForkedError();
  if (copy.ready()) return absl::OkStatus();
  if (internal::in_launch) {
    return absl::FailedPreconditionError(
        "a launch cannot wait for a request, which may be waiting for it: list "
        "the buffer instead");
  }
  BERTH_RETURN_IF_ERROR(device_->CallDriver(
      [&] { return device_->info.processor->CheckNotCapturing(view_); }));
  const internal::StatePtr<void>& state = Access::StateOf(copy);
  if (device_->info.processor->properties().capabilities.host_addressable) {
    return Call([state] { state->WaitFor(absl::InfiniteDuration()); });
  }
  if (!internal::MakeStreamWait(*state, *stream_, *device_))
    copy.WaitFor(absl::InfiniteDuration());
  return absl::OkStatus();
}

absl::Status Stream::Call(absl::AnyInvocable<void()> function) const {
  if (function == nullptr)
    return absl::InvalidArgumentError("the function is null");
  return device_->CallDriver([&] {
    return stream_->Call([call = std::move(function),
                          running = device_->stream_functions]() mutable {
      if (!running->TryBegin()) return;
      internal::in_stream_function = true;
      internal::CallUserCode("a function on a stream", call);
      internal::in_stream_function = false;
      running->End();
    });
  });
}

}  // namespace berth
