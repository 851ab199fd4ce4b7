#ifndef BERTH_CLUSTER_CLIENT_CLUSTER_BACKFILL_H_
#define BERTH_CLUSTER_CLIENT_CLUSTER_BACKFILL_H_

#include <cstdint>
#include <optional>

#include "cluster/client/cluster_ledger.h"
#include "placement/backfill.h"
#include "placement/claim.h"
#include "placement/ledger.h"

namespace berth::cluster {

// Sets device memory aside for a client's queued requests, so that later ones
// cannot starve them, by running Backfill over a ClusterLedger. Only this
// client's buffers count as overtaking. Idle until Open. Not thread-safe.
class ClusterBackfill {
 public:
  // `ledger` must outlive this object.
  explicit ClusterBackfill(const ClusterLedger& ledger) : ledger_(ledger) {}
  ClusterBackfill(const ClusterBackfill&) = delete;
  ClusterBackfill& operator=(const ClusterBackfill&) = delete;

  // Returns the Backfill, creating it if need be. Call Close to discard the
  // Backfill whenever the ledger gains devices.
  internal::Backfill& Open() {
    if (state_) return state_->backfill;
    State& state = state_.emplace(ledger_.device_count());
    for (int device = 0; device < ledger_.device_count(); ++device) {
      NoteLoad(device);
    }
    return state.backfill;
  }
  void Close() { state_.reset(); }

  // Call after each change of a device's load in the ledger.
  void NoteLoad(int device) {
    if (state_) state_->ledger.Update(device, {.load = ledger_.load(device)});
  }

  // The methods below forward to the Backfill, if Open has created one.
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

    // A copy of the ClusterLedger's loads, in the form that Backfill reads.
    internal::Ledger ledger;
    internal::Backfill backfill;
  };

  const ClusterLedger& ledger_;
  std::optional<State> state_;
};

}  // namespace berth::cluster

#endif  // BERTH_CLUSTER_CLIENT_CLUSTER_BACKFILL_H_
