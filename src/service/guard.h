#ifndef BERTH_SERVICE_GUARD_H_
#define BERTH_SERVICE_GUARD_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "actors/station.h"
#include "transfer/planner.h"

namespace berth::internal {

// Keeps a place in a device's order for work that its engine does not do. It
// waits for the earlier requests that conflict with that work, and holds back
// the later ones until it is lifted. Then it is answered like any transfer.
class Guard : public Transfer {
 public:
  // `devices` are all of the service's, and must outlive the answer. There is
  // at least one buffer.
  Guard(CallbackRunner* callbacks,
        std::span<const std::shared_ptr<Station>> devices, int device,
        std::span<const Planner::Guarded> buffers)
      : Transfer(callbacks), devices_(devices), buffers_(buffers.size()) {
    Planner::PlanGuard(device, buffers, *this);
  }

  // Once, after OnClear. The answer can come before it returns.
  void Lift() {
    const RefPtr<Transfer> self(this);
    Station& station = *devices_[legs.back().device];
    for (size_t leg = legs.size() - buffers_; leg < legs.size(); ++leg) {
      for (const News news : {News::kNoLongerHeldUp, News::kDone}) {
        station.copy_address.Send(
            message::LegSignal{self, static_cast<uint32_t>(leg), news});
      }
    }
  }
  // Fails it, and so ends the wait for earlier requests.
  void StopWaiting() {
    for (const Share& share : shares) {
      devices_[share.device]->copy_address.Send(
          message::CancelCopy{RefPtr<Transfer>(this)});
    }
  }

 protected:
  // The legs that hold back later requests, one for each buffer.
  std::span<const Leg> holding_legs() const {
    return std::span(legs).last(buffers_);
  }

 private:
  // The wait is over, or the guard has failed. Called once, on the actor.
  virtual void OnClear() = 0;

  // Its own legs are the last ones: any before them wait on other devices.
  void OnLegDone(const Leg& leg) final {
    const auto from_end = static_cast<size_t>(legs.end() - &leg);
    if (from_end > buffers_ && from_end <= 2 * buffers_ &&
        ++waits_ended_ == buffers_) {
      OnClear();
    }
  }

  const std::span<const std::shared_ptr<Station>> devices_;
  const size_t buffers_;
  std::atomic<size_t> waits_ended_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_SERVICE_GUARD_H_
