#include "berth/event.h"

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "core/fork.h"
#include "core/status_macros.h"
#include "service/access.h"

namespace berth {

absl::StatusOr<Event> Event::Create(const Device& device,
                                    EventOptions options) {
  BERTH_ASSIGN_OR_RETURN(auto station, internal::Access::StationOf(device));
  BERTH_ASSIGN_OR_RETURN(auto event, station->Ask([&] {
    return station->processor().CreateEvent(options.timing);
  }));
  return Event(std::move(station), std::move(event), options.timing);
}

Event::Event(std::shared_ptr<internal::Station> station,
             std::shared_ptr<backend::Event> event, bool timing)
    : station_(std::move(station)),
      event_(internal::LeakInChild(std::move(event))),
      mark_(After::Event(event_->handle(), station_->backend_name())),
      timing_(timing) {}

void* Event::handle() const {
  event_->OnHandleTaken();
  return mark_.handle();
}

absl::Status Event::Record(StreamView stream) const {
  BERTH_RETURN_IF_ERROR(internal::CheckOwns(station_->processor(), stream));
  return station_->Ask([&] { return event_->Record(stream); });
}

absl::StatusOr<bool> Event::Query() const {
  return station_->Ask([&] { return event_->Query(); });
}

absl::Status Event::Synchronize() const {
  return station_->Ask([&] { return event_->Synchronize(); });
}

absl::StatusOr<absl::Duration> Event::Since(const Event& start) const {
  if (!timing_ || !start.timing_)
    return absl::InvalidArgumentError(
        "both events must be created with `timing`");
  if (&station_->processor() != &start.station_->processor()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the events of %s and %s have no clock in common",
                        start.station_->name(), station_->name()));
  }
  return station_->Ask([&] { return event_->Since(*start.event_); });
}

}  // namespace berth
