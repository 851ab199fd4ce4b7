#ifndef BERTH_ACTORS_BLOCKED_COPY_RECLAIMER_H_
#define BERTH_ACTORS_BLOCKED_COPY_RECLAIMER_H_

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "actors/device_handle.h"
#include "core/environment.h"

namespace berth::internal {

// Reclaims the memory of copies that are blocked by the application's streams.
// That memory counts as in use until the device next polls the stream, which
// can be milliseconds after the application has seen the stream finish.
// ReleaseUnused makes the devices poll now.
class BlockedCopyReclaimer final : public Reclaimable {
 public:
  // `environment` must outlive the workers that call ReleaseUnused.
  BlockedCopyReclaimer(std::vector<std::shared_ptr<DeviceHandle>> devices,
                       Environment& environment)
      : devices_(std::move(devices)), environment_(environment) {}

  // A token for a message that unblocks a copy. ReleaseUnused waits for these
  // messages, which can cross several devices before a buffer is freed.
  std::shared_ptr<const AdmissionLimiter::Permit> TrackSignal() {
    return std::make_shared<AdmissionLimiter::Permit>(signals_.Enter());
  }

  bool MayHaveSpare() const override {
    return std::ranges::any_of(
               devices_,
               [](const auto& device) {
                 return device->telemetry.waits_for_application.load();
               }) ||
           signals_.depth() != 0;
  }

  void ReleaseUnused() override {
    for (const std::shared_ptr<DeviceHandle>& device : devices_) {
      if (device->telemetry.waits_for_application) PollStreams(device->inbox);
    }
    // A device that has replied has handled the signals sent to it earlier. The
    // rounds are limited, since steady traffic always has signals in flight.
    constexpr int kMaxRounds = 256;
    for (int round = 0; round < kMaxRounds && signals_.depth() != 0; ++round) {
      if (!std::ranges::all_of(devices_, [this](const auto& device) {
            return PollStreams(device->inbox);
          }))
        return;
    }
  }

 private:
  // Makes a device poll its streams. False if the device's reply times out.
  bool PollStreams(DeviceInbox& inbox) {
    // Do not wait long for an actor that is blocked in the driver.
    constexpr absl::Duration kTimeout = absl::Milliseconds(250);
    const auto request =
        MakeRef<Request<void>>(nullptr, AdmissionLimiter::Permit());
    if (inbox.Send(message::CheckStreams{request}))
      environment_.Await(*request, kTimeout);
    return request->ready();
  }

  AdmissionLimiter signals_;
  const std::vector<std::shared_ptr<DeviceHandle>> devices_;
  Environment& environment_;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_BLOCKED_COPY_RECLAIMER_H_
