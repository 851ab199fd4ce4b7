#ifndef BERTH_ACTORS_SPILL_ROOM_REQUEST_H_
#define BERTH_ACTORS_SPILL_ROOM_REQUEST_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "actors/device_handle.h"
#include "actors/spill/page_hold.h"
#include "messages/spill_messages.h"

namespace berth::internal {

// Has the spill actor make room on a device for one allocation. Until this
// object is destroyed, no spilled page is brought back into that room. The
// device's actor is woken when the outcome is known.
class RoomRequest {
 public:
  RoomRequest(DeviceHandle& device, uint64_t bytes, int priority)
      : spill_(*device.spill),
        hold_(std::make_shared<PageHold>(device.spill,
                                         PageHold::Holder::kInternal)) {
    hold_->SetRoom(device.info.index, bytes);
    request_->hold = hold_;
    request_->priority = priority;
    request_->number = spill_.NextNumber();
    request_->done =
        [outcome = outcome_, &inbox = device.inbox](
            const absl::StatusOr<std::shared_ptr<PageHold>>& hold) {
          outcome->status = hold.status();
          outcome->known = true;
          inbox.Send(message::Wake{});
        };
    spill_.Send(request_);
  }
  RoomRequest(const RoomRequest&) = delete;
  RoomRequest& operator=(const RoomRequest&) = delete;
  ~RoomRequest() {
    if (!outcome_->known) spill_.Withdraw(request_);
    hold_->Release();
  }

  // OK once the room is free. An error says why spilling cannot make it.
  std::optional<absl::Status> outcome() const {
    return outcome_->known ? std::optional(outcome_->status) : std::nullopt;
  }

 private:
  struct Outcome {
    absl::Status status;
    std::atomic<bool> known = false;
  };

  SpillHandle& spill_;
  const std::shared_ptr<PageHold> hold_;
  const std::shared_ptr<HoldRequest> request_ = std::make_shared<HoldRequest>();
  const std::shared_ptr<Outcome> outcome_ = std::make_shared<Outcome>();
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_SPILL_ROOM_REQUEST_H_
