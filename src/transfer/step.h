#ifndef BERTH_TRANSFER_STEP_H_
#define BERTH_TRANSFER_STEP_H_

#include <cstddef>
#include <cstdint>

#include "core/intrusive_list.h"
#include "transfer/conflict_index.h"
#include "transfer/job.h"
#include "transfer/transfer.h"

namespace berth::internal {

class Lane;

// A leg, as its engine works on it.
struct Step : Job {
  // Its read or its write. It is in the `followers` of its leader.
  struct Access : ConflictIndex::Access, ListHook {
    Step* step = nullptr;
    // The one earlier step that it waits for now, or null if none is left.
    Step* leader = nullptr;
    // The pieces before this one wait for nothing.
    size_t next_piece = 0;
  };

  Leg* leg = nullptr;
  Share* share = nullptr;
  // Null unless it goes straight to the hardware.
  Lane* lane = nullptr;
  // For Work::kBounce: the lane that downloads the source.
  Lane* source_lane = nullptr;
  // Whether it is counted as a user of its buffers: see `held_up_by`.
  bool uses_buffers = false;

  // The rest is StepGraph's.

  // All of it is in its lane's stream.
  bool submitted = false;
  // What must happen before it may start.
  uint32_t blockers = 0;
  // The reasons for which it waits, in the end, for the application's streams.
  uint32_t held_up_by = 0;
  // Its place in the graph's storage.
  size_t slot = 0;
  IntrusiveList<Access> followers;
  Access read;
  Access write;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_STEP_H_
