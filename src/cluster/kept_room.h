#ifndef BERTH_CLUSTER_KEPT_ROOM_H_
#define BERTH_CLUSTER_KEPT_ROOM_H_

#include <cstdint>
#include <optional>

#include "cluster/atlas.h"
#include "placement/claim.h"
#include "placement/earmarks.h"
#include "placement/ledger.h"

namespace berth::cluster {

// The room that a client keeps for its waiting claims: a service's Earmarks,
// over the devices of an Atlas. What other clients hold counts as older than
// any waiter. Until Open it keeps nothing and costs nothing. Not thread-safe.
class KeptRoom {
 public:
  // `atlas` must outlive it.
  explicit KeptRoom(const Atlas& atlas) : atlas_(atlas) {}
  KeptRoom(const KeptRoom&) = delete;
  KeptRoom& operator=(const KeptRoom&) = delete;

  // The same earmarks until Close, which must be called when the atlas gains
  // devices.
  internal::Earmarks& Open();
  void Close() { state_.reset(); }

  // Call it after each change of a device's load in the atlas.
  void NoteLoad(int device);

  // These are as in Earmarks.
  void Release(const internal::Claim& waiter) {
    if (state_) state_->earmarks.Release(waiter);
  }
  bool IsKeptForEarlier(const internal::Claim& claim, int device) const {
    return state_ && state_->earmarks.IsKeptForEarlier(claim, device);
  }
  bool Admits(const internal::Claim& claim, uint64_t part, int device) const {
    return !state_ || state_->earmarks.Admits(claim, part, device);
  }
  uint64_t KeptBytes(int device) const {
    return state_->earmarks.KeptBytes(device);
  }
  uint64_t LaterBytes(const internal::Claim& waiter, int device) const {
    return state_ ? state_->earmarks.LaterBytes(waiter, device) : 0;
  }

 private:
  struct State {
    explicit State(int devices) : ledger(devices), earmarks(ledger) {}

    // A copy of the atlas's loads, in the form that Earmarks reads.
    internal::Ledger ledger;
    internal::Earmarks earmarks;
  };

  const Atlas& atlas_;
  std::optional<State> state_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_KEPT_ROOM_H_
