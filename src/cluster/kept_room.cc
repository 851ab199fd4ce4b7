#include "cluster/kept_room.h"

namespace berth::cluster {

internal::Earmarks& KeptRoom::Open() {
  if (state_) return state_->earmarks;
  State& state = state_.emplace(atlas_.device_count());
  for (int device = 0; device < atlas_.device_count(); ++device) {
    NoteLoad(device);
  }
  return state.earmarks;
}

void KeptRoom::NoteLoad(int device) {
  if (state_) state_->ledger.Update(device, {.load = atlas_.load(device)});
}

}  // namespace berth::cluster
