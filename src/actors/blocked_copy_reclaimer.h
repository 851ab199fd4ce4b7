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

// The copies that wait for the application's streams, as a hoard of every pool.
// Their memory counts as in use until their device next polls the stream, which
// can be milliseconds after the application has seen it finish. Asking makes
// the devices poll now.
class BlockedCopyReclaimer final : public Reclaimable {
 public:
  // `environment` must outlive the workers that ask.
  BlockedCopyReclaimer(std::vector<std::shared_ptr<DeviceHandle>> devices,
                       Environment& environment)
      : devices_(std::move(devices)), environment_(environment) {}

  // For a message that says that an op is no longer held up. Such news can go
  // back and forth between devices before the last buffer is let go.
  std::shared_ptr<const AdmissionLimiter::Permit> TrackSignal() {
    return std::make_shared<AdmissionLimiter::Permit>(signals_.Enter());
  }

  bool MayHaveSpare() const override {
    return std::any_of(devices_.begin(), devices_.end(),
                       [](const auto& device) {
                         return device->telemetry.waits_for_application.load();
                       }) ||
           signals_.depth() != 0;
  }

  void GiveBack() override {
    for (const std::shared_ptr<DeviceHandle>& device : devices_) {
      if (device->telemetry.waits_for_application) Ask(*device);
    }
    // An answer comes behind the news in that mailbox. Steady traffic could
    // keep some under way for ever.
    constexpr int kMostRounds = 256;
    for (int round = 0; round < kMostRounds && signals_.depth() != 0; ++round) {
      if (!std::all_of(devices_.begin(), devices_.end(),
                       [this](const auto& device) { return Ask(*device); }))
        return;
    }
  }

 private:
  // Returns whether it answered.
  bool Ask(DeviceHandle& device) {
    // A device whose actor the driver has blocked is not worth waiting for.
    constexpr absl::Duration kPatience = absl::Milliseconds(250);
    const auto request =
        MakeRef<Request<void>>(nullptr, AdmissionLimiter::Permit());
    if (device.inbox.Send(message::CheckStreams{request}))
      environment_.Await(*request, kPatience);
    return request->ready();
  }

  AdmissionLimiter signals_;
  const std::vector<std::shared_ptr<DeviceHandle>> devices_;
  Environment& environment_;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_BLOCKED_COPY_RECLAIMER_H_
