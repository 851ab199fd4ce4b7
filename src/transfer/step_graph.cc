#include "transfer/step_graph.h"

namespace berth::internal {
namespace {

Step& StepOf(ConflictIndex::Access& access) {
  return *static_cast<Step::Access&>(access).step;
}

// Whether the stream alone keeps `later` behind `earlier`.
bool StreamOrders(const Step& earlier, const Step& later) {
  return earlier.submitted && earlier.lane == later.lane;
}

bool HoldsUp(const Step* leader) {
  return leader != nullptr && leader->held_up_by != 0;
}

}  // namespace

Step& StepGraph::Create() {
  if (spare_.empty()) {
    Step& step = *steps_.emplace_back(std::make_unique<Step>());
    step.read.step = step.write.step = &step;
    step.slot = steps_.size() - 1;
    return step;
  }
  Step& step = *spare_.back();
  spare_.pop_back();
  step.Reset();
  step.lane = step.source_lane = nullptr;
  step.submitted = false;
  return step;
}

Step* StepGraph::FindLeader(Step::Access& access) {
  ConflictIndex::Access* const found = index_.FindEarlier(
      access, access.next_piece, [&](ConflictIndex::Access& earlier) {
        return StreamOrders(StepOf(earlier), *access.step);
      });
  access.leader = found == nullptr ? nullptr : &StepOf(*found);
  if (found == nullptr) return nullptr;
  access.leader->followers.push_back(access);
  if (access.step->urgent && !access.leader->urgent) PromoteLeaders(access);
  return access.leader;
}

void StepGraph::Follow(Step::Access& access) {
  access.next_piece = 0;
  const Step* const leader = FindLeader(access);
  if (leader != nullptr) ++access.step->blockers;
  if (HoldsUp(leader)) ++access.step->held_up_by;
}

void StepGraph::Add(Step& step) {
  const Leg& leg = *step.leg;
  const uint64_t serial = ++last_serial_;
  step.read.Set(Side::kRead, leg.footprint.read, leg.pieces, serial);
  step.write.Set(Side::kWritten, leg.footprint.written, leg.pieces, serial);
  step.read.leader = step.write.leader = nullptr;
  if (index_.MayConflict(step.read)) Follow(step.read);
  if (index_.MayConflict(step.write)) Follow(step.write);
  index_.Add(step.read);
  index_.Add(step.write);
  if (step.held_up_by != 0) listener_(step, true);
  if (step.blockers == 0) ready_.push_back(step);
}

void StepGraph::CountHoldUp(Step& step, bool more) {
  steps_to_visit_ = {&step};
  while (!steps_to_visit_.empty()) {
    Step& next = *steps_to_visit_.back();
    steps_to_visit_.pop_back();
    if ((more ? next.held_up_by++ : --next.held_up_by) != 0) continue;
    listener_(next, more);
    for (const Step::Access& follower : next.followers)
      steps_to_visit_.push_back(follower.step);
  }
}

void StepGraph::Remove(Step& step) {
  step.unlink();
  index_.Remove(step.read);
  index_.Remove(step.write);
  if (step.blockers != 0) {
    step.read.unlink();
    step.write.unlink();
  }
  while (!step.followers.empty()) ReplaceLeader(step.followers.front());
  // A flood of requests leaves no more than this behind.
  constexpr size_t kMostSpareSteps = 8192;
  if (spare_.size() < kMostSpareSteps) return spare_.push_back(&step);
  steps_.back()->slot = step.slot;
  steps_.back().swap(steps_[step.slot]);
  steps_.pop_back();
}

// Only the net change is passed on. Otherwise cancelling each step of a long
// chain would walk the rest of the chain.
void StepGraph::ReplaceLeader(Step::Access& access) {
  const bool was_held_up = HoldsUp(access.leader);
  access.unlink();
  const Step* const leader = FindLeader(access);
  if (HoldsUp(leader) != was_held_up) CountHoldUp(*access.step, !was_held_up);
  if (leader == nullptr) Unblock(*access.step);
}

void StepGraph::ReleaseFollowersInLane(Step& step) {
  for (auto next = step.followers.begin(); next != step.followers.end();) {
    Step::Access& follower = *next++;
    if (StreamOrders(step, *follower.step)) ReplaceLeader(follower);
  }
}

// Each search ends at a step that is urgent already, so a long chain is walked
// once. What that misses is promoted when it becomes a leader.
void StepGraph::PromoteLeaders(Step::Access& access) {
  const auto promote = [this](ConflictIndex::Access& earlier) {
    Step& step = StepOf(earlier);
    if (std::exchange(step.urgent, true)) return false;
    if (step.is_linked()) {
      step.unlink();
      ready_.push_back(step);
    }
    for (Step::Access* own : {&step.read, &step.write}) {
      if (own->leader != nullptr) accesses_to_visit_.push_back(own);
    }
    return true;
  };
  accesses_to_visit_ = {&access};
  while (!accesses_to_visit_.empty()) {
    const Step::Access& next = *accesses_to_visit_.back();
    accesses_to_visit_.pop_back();
    index_.VisitEarlier(next, next.next_piece, promote);
  }
}

}  // namespace berth::internal
