#ifndef BERTH_TRANSFER_STEP_GRAPH_H_
#define BERTH_TRANSFER_STEP_GRAPH_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "absl/functional/function_ref.h"
#include "transfer/extent_index.h"
#include "transfer/step.h"

namespace berth::internal {

// Keeps one device's steps in order wherever their bytes conflict, and nowhere
// else. A step is ready when each earlier step that it conflicts with has
// finished, or is already in the stream that it will use. Not thread-safe.
class StepGraph {
 public:
  // Past its limits, steps wait outside, in order, and cost nothing here.
  bool full() const { return size_ >= kMaxSteps || edges_ >= kMaxEdges; }

  // A step to fill in, and then to Add.
  Step& Create();
  // Places `step` after all that were added before. Its `blockers` and
  // `held_up_by` count what else it waits for.
  void Add(Step& step);

  // One of those other things has happened.
  void Unblock(Step& step);
  // Counts one more, or one less, reason for which the application's streams
  // hold up `step`, and so its followers. Calls `changed` for each step that
  // thereby starts or stops being held up.
  void CountHoldUp(Step& step, bool more,
                   absl::FunctionRef<void(Step&)> changed);

  // Makes all that `step` must follow urgent. Calls `promoted` for each change.
  void PromoteLeaders(Step& step, absl::FunctionRef<void(Step&)> promoted);

  void MarkSubmitted(Step& step);
  // `step` will touch nothing, and its addresses may be reused.
  void MakeGhost(Step& step);
  // `step` has finished. It is recycled.
  void Remove(Step& step);

  // The next step that became ready, or null.
  Step* TakeReady();

 private:
  static constexpr size_t kMaxSteps = size_t{1} << 17;
  static constexpr size_t kMaxEdges = size_t{1} << 20;

  void Follow(Step& leader, Step& follower);

  ExtentIndex reads_;
  ExtentIndex writes_;
  std::deque<Step> storage_;
  std::vector<Step*> spare_;
  std::deque<Step*> ready_;
  std::vector<Step*> to_visit_;
  uint64_t last_serial_ = 0;
  size_t size_ = 0;
  size_t edges_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_STEP_GRAPH_H_
