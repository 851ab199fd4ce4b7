#include "cluster/client/kept_room.h"

namespace berth::cluster {

internal::Backfill& KeptRoom::Open() {
  if (state_) return state_->backfill;
  State& state = state_.emplace(ledger_.device_count());
  for (int device = 0; device < ledger_.device_count(); ++device) {
    NoteLoad(device);
  }
  return state.backfill;
}

void KeptRoom::NoteLoad(int device) {
  if (state_) state_->ledger.Update(device, {.load = ledger_.load(device)});
}

}  // namespace berth::cluster
