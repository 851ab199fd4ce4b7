#include "berth/event.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "core/fork.h"
#include "core/status_macros.h"
#include "service/access.h"

namespace berth {

absl::StatusOr<Event> Event::Create(const Device& device,
                                    EventOptions options) {
  BERTH_ASSIGN_OR_RETURN(auto handle, internal::Access::HandleOf(device));
  BERTH_ASSIGN_OR_RETURN(auto event, handle->CallDriver([&] {
    return handle->info.processor->CreateEvent(options.timing);
  }));
  return Event(std::move(handle), std::move(event), options.timing);
}

Event::Event(std::shared_ptr<internal::DeviceHandle> handle,
             std::shared_ptr<backend::Event> event, bool timing)
    : device_(std::move(handle)),
      event_(internal::LeakInChild(std::move(event))),
      mark_(After::Event(event_->handle(), device_->info.backend_name())),
      timing_(timing) {}

void* Event::handle() const {
  event_->OnHandleTaken();
  return mark_.handle();
}

absl::Status Event::Record(StreamView stream) const {
  BERTH_RETURN_IF_ERROR(internal::CheckOwns(*device_->info.processor, stream));
  return device_->CallDriver([&] { return event_->Record(stream); });
}

absl::StatusOr<bool> Event::Query() const {
  return device_->CallDriver([&] { return event_->Query(); });
}

absl::Status Event::Synchronize() const {
  return device_->CallDriver([&] { return event_->Synchronize(); });
}

absl::StatusOr<absl::Duration> Event::Since(const Event& start) const {
  if (!timing_ || !start.timing_)
    return absl::InvalidArgumentError(
        "both events must be created with `timing`");
  if (device_->info.processor != start.device_->info.processor) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the events of %s and %s have no clock in common",
                        start.device_->info.name, device_->info.name));
  }
  return device_->CallDriver([&] { return event_->Since(*start.event_); });
}

}  // namespace berth
