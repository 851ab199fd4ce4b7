#ifndef BERTH_CLUSTER_CLIENT_KEPT_ROOM_H_
#define BERTH_CLUSTER_CLIENT_KEPT_ROOM_H_

#include <cstdint>
#include <optional>

#include "cluster/client/cluster_ledger.h"
#include "placement/backfill.h"
#include "placement/claim.h"
#include "placement/ledger.h"

namespace berth::cluster {

// The room that a client keeps for its waiting claims: a service's Backfill,
// over the devices of a ClusterLedger. What other clients hold counts as older
// than any waiter. Until Open it keeps nothing and costs nothing. Not
// thread-safe.
class KeptRoom {
 public:
  // `ledger` must outlive it.
  explicit KeptRoom(const ClusterLedger& ledger) : ledger_(ledger) {}
  KeptRoom(const KeptRoom&) = delete;
  KeptRoom& operator=(const KeptRoom&) = delete;

  // Returns the same Backfill until Close, which must be called when the ledger
  // gains devices.
  internal::Backfill& Open() {
    if (state_) return state_->backfill;
    State& state = state_.emplace(ledger_.device_count());
    for (int device = 0; device < ledger_.device_count(); ++device) {
      NoteLoad(device);
    }
    return state.backfill;
  }
  void Close() { state_.reset(); }

  // Call it after each change of a device's load in the ledger.
  void NoteLoad(int device) {
    if (state_) state_->ledger.Update(device, {.load = ledger_.load(device)});
  }

  // These are as in Backfill.
  void Release(const internal::PlacementClaim& waiter) {
    if (state_) state_->backfill.Release(waiter);
  }
  bool IsKeptForEarlier(const internal::PlacementClaim& claim,
                        int device) const {
    return state_ && state_->backfill.IsKeptForEarlier(claim, device);
  }
  bool Admits(const internal::PlacementClaim& claim, uint64_t part,
              int device) const {
    return !state_ || state_->backfill.Admits(claim, part, device);
  }
  uint64_t KeptBytes(int device) const {
    return state_->backfill.KeptBytes(device);
  }
  uint64_t BackfilledBytes(const internal::PlacementClaim& waiter,
                           int device) const {
    return state_ ? state_->backfill.BackfilledBytes(waiter, device) : 0;
  }

 private:
  struct State {
    explicit State(int devices) : ledger(devices), backfill(ledger) {}

    // A copy of the ledger's loads, in the form that Backfill reads.
    internal::Ledger ledger;
    internal::Backfill backfill;
  };

  const ClusterLedger& ledger_;
  std::optional<State> state_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_KEPT_ROOM_H_
