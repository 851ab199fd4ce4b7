#ifndef BERTH_TRANSFER_STEP_H_
#define BERTH_TRANSFER_STEP_H_

#include <cstdint>
#include <memory>
#include <span>

#include "absl/container/inlined_vector.h"
#include "transfer/coverage.h"
#include "transfer/extent_index.h"
#include "transfer/job.h"
#include "transfer/transfer.h"

namespace berth::internal {

class Lane;

// A leg, as its engine works on it.
struct Step : Job {
  struct Access : ExtentIndex::Entry {
    Step* step = nullptr;
    Side side = Side::kRead;
    // Set if they leave gaps in the extent. Their coverage is made on demand.
    std::span<const Piece> scattered;
    std::unique_ptr<Coverage> coverage;
  };
  // To a step, or part of one, that may have been recycled since.
  template <typename T>
  struct Link {
    T* target;
    uint64_t serial;
  };

  // Both null once the leg is done. A cancelled step can outlive its leg, as a
  // ghost that only passes order on from its leaders to its followers.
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
  // It relies on its lane's stream to come after an earlier step.
  bool chained = false;
  // What must happen before it may start.
  uint32_t blockers = 0;
  // The reasons for which it waits, in the end, for the application's streams.
  uint32_t held_up_by = 0;
  // 0 when not in use.
  uint64_t serial = 0;
  Access read;
  Access write;
  absl::InlinedVector<Step*, 2> followers;
  absl::InlinedVector<Link<Step>, 1> leaders;
  // The earlier accesses that its write stands for in the index.
  absl::InlinedVector<Link<Access>, 1> hidden;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_STEP_H_
