#ifndef BERTH_TRANSFER_STEP_GRAPH_H_
#define BERTH_TRANSFER_STEP_GRAPH_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "core/intrusive_list.h"
#include "transfer/conflict_index.h"
#include "transfer/step.h"

namespace berth::internal {

// Keeps one device's steps in order wherever their bytes conflict, and nowhere
// else. A step is ready when each earlier step that it conflicts with has
// finished, or is already in the stream that it will use. Not thread-safe.
//
// A step's read and its write each wait for one earlier step, the latest that
// conflicts, and search again when that is out of the way. The latest mostly
// ends last, so the second search mostly finds nothing. Thus a step stores two
// dependencies at most, the graph needs no limit of its own, and a cancelled
// step can leave at once.
class StepGraph {
 public:
  // Called when a step starts or stops waiting, directly or through others, for
  // the application's streams. It must not call the graph.
  using HeldUpListener = std::function<void(Step&, bool held_up)>;

  explicit StepGraph(HeldUpListener listener)
      : listener_(std::move(listener)) {}

  // A step to fill in, and then to Add.
  Step& Create();
  // Places `step` after all that were added before. Its `blockers` and
  // `held_up_by` count what else it waits for. If it is urgent, the steps that
  // it must follow become so, and those that were ready are taken again.
  void Add(Step& step);
  // One of those other things has happened.
  void Unblock(Step& step) {
    if (--step.blockers == 0) ready_.push_back(step);
  }
  // Counts one more, or one less, reason for which the application's streams
  // hold up `step`, and so its followers.
  void CountHoldUp(Step& step, bool more);

  void MarkSubmitted(Step& step) {
    step.submitted = true;
    if (!step.followers.empty()) ReleaseFollowersInLane(step);
  }
  // `step` has finished, or will never start. It is recycled.
  void Remove(Step& step);

  // The next step that became ready, or null.
  Step* TakeReady() {
    if (ready_.empty()) return nullptr;
    Step& step = static_cast<Step&>(ready_.front());
    ready_.pop_front();
    return &step;
  }

 private:
  // Sets `access.leader`, and returns it.
  Step* FindLeader(Step::Access& access);
  // For a new access.
  void Follow(Step::Access& access);
  // For an access whose leader is out of its way.
  void ReplaceLeader(Step::Access& access);
  void ReleaseFollowersInLane(Step& step);
  void PromoteLeaders(Step::Access& access);

  const HeldUpListener listener_;
  ConflictIndex index_;
  uint64_t last_serial_ = 0;
  IntrusiveList<Job> ready_;
  // Every step, and those of them that are not in use.
  std::vector<std::unique_ptr<Step>> steps_;
  std::vector<Step*> spare_;
  // The work lists of CountHoldUp and PromoteLeaders, kept for their capacity.
  std::vector<Step*> steps_to_visit_;
  std::vector<Step::Access*> accesses_to_visit_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_STEP_GRAPH_H_
