#ifndef BERTH_ACTORS_PLACEMENT_ACTOR_H_
#define BERTH_ACTORS_PLACEMENT_ACTOR_H_

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "actors/device_handle.h"
#include "actors/placement_handle.h"
#include "actors/pressure_notifier.h"
#include "core/clock.h"
#include "messages/placement_messages.h"
#include "placement/placer.h"

namespace berth::internal {

// The handlers of the actor that picks a pool for each allocation, and queues
// the allocations that wait for memory. One instance serves the devices,
// another the pinned pool. Not thread-safe; has no thread or clock of its own.
class PlacementActor {
 public:
  // `pressure` must outlive this object.
  PlacementActor(std::shared_ptr<PlacementHandle> handle,
                 std::vector<std::shared_ptr<DeviceHandle>> devices,
                 std::shared_ptr<Policy> policy, PressureNotifier& pressure);

  void OnStart() {}
  void Handle(message::Place message, Instant now);
  void Handle(message::Refused message, Instant now);
  void Handle(message::Wake /*message*/, Instant /*now*/) {}
  void Handle(message::MemberAnswered message, Instant now);
  void Handle(const message::Withdraw& message, Instant now);
  void Handle(message::Forward message, Instant now);
  void Handle(const message::Choose& message, Instant now);
  void Handle(const message::Explain& message, Instant now);
  void Handle(message::EndWaits message, Instant now);

  // Serves or expires waiting requests. Returns when to call Advance again.
  Instant Advance(Instant now);

 private:
  // Reads every pool's load, and serves the waiting requests that now fit.
  void ReadLoads(Instant now);
  void Place(RefPtr<AllocateRequest> request, Instant now);
  void NotifyOrDeny(const RefPtr<AllocateRequest>& request, absl::Status why,
                    Instant now);
  // `why`, with who holds the memory of the devices that `request` allows.
  absl::Status WithHolders(const absl::Status& why,
                           const AllocateRequest& request) const;
  void Deny(AllocateRequest& request, absl::Status why);
  // For a request whose wait ended in a device's queue.
  void DenyExpired(AllocateRequest& request, absl::Status why);
  void Enqueue(const RefPtr<AllocateRequest>& request, Instant now);
  // Calls on_pressure for the waiting request that was notified longest ago.
  void NotifyAgain(Instant now);
  // Returns the request of a `claim` that was just removed from the wait queue.
  RefPtr<AllocateRequest> TakeWaiter(PlacementClaim* claim);

  void OfferMembers(const RefPtr<AllocateRequest>& request,
                    const Placer::Decision& decision);
  void OnMemberDone(AllocateRequest& member, Instant now);

  const std::shared_ptr<PlacementHandle> handle_;
  const std::vector<std::shared_ptr<DeviceHandle>> devices_;
  PressureNotifier& pressure_;
  Placer placer_;
  absl::flat_hash_map<const PlacementClaim*, RefPtr<AllocateRequest>> waiting_;
  DeviceSet healthy_;
  Instant next_tick_;
  bool waits_ended_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_PLACEMENT_ACTOR_H_
