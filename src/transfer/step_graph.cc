#include "transfer/step_graph.h"

#include <algorithm>
#include <memory>

namespace berth::internal {
namespace {

Step& OwnerOf(ExtentIndex::Entry& entry) {
  return *static_cast<Step::Access&>(entry).step;
}

bool ShareLane(const Step& a, const Step& b) {
  return a.lane != nullptr && a.lane == b.lane;
}

}  // namespace

Step& StepGraph::Create() {
  if (spare_.empty()) spare_.push_back(&storage_.emplace_back());
  Step& step = *spare_.back();
  spare_.pop_back();
  step.serial = ++last_serial_;
  step.read.step = &step;
  step.write.step = &step;
  ++size_;
  return step;
}

void StepGraph::Add(Step& step, const Footprint& footprint) {
  if (!footprint.read.empty()) {
    writes_.ForEachOverlap(footprint.read, [&](ExtentIndex::Entry& entry) {
      Follow(OwnerOf(entry), step);
    });
  }
  if (!footprint.written.empty()) {
    for (ExtentIndex* index : {&writes_, &reads_}) {
      index->ForEachOverlap(footprint.written, [&](ExtentIndex::Entry& entry) {
        Follow(OwnerOf(entry), step);
        // Whatever conflicts with that access conflicts with this one, so a run
        // of writes to one buffer makes a chain and not a complete graph.
        if (footprint.written.Covers(entry.extent)) {
          index->Erase(entry);
          step.hides_others = true;
        }
      });
    }
    step.write.extent = footprint.written;
    writes_.Insert(step.write);
  }
  if (!footprint.read.empty()) {
    step.read.extent = footprint.read;
    reads_.Insert(step.read);
  }
  if (step.blockers == 0) ready_.push_back(&step);
}

void StepGraph::Follow(Step& leader, Step& follower) {
  if (leader.submitted && ShareLane(leader, follower)) {
    follower.chained = true;
    return;
  }
  if (!leader.followers.empty() && leader.followers.back() == &follower) return;
  leader.followers.push_back(&follower);
  follower.leaders.push_back({&leader, leader.serial});
  ++follower.blockers;
  if (leader.held_up_by != 0) ++follower.held_up_by;
  ++edges_;
}

void StepGraph::Unblock(Step& step) {
  if (--step.blockers == 0) ready_.push_back(&step);
}

void StepGraph::Release(Step& step, absl::FunctionRef<void(Step&)> freed) {
  to_visit_ = {&step};
  while (!to_visit_.empty()) {
    Step& next = *to_visit_.back();
    to_visit_.pop_back();
    if (--next.held_up_by != 0) continue;
    freed(next);
    to_visit_.insert(to_visit_.end(), next.followers.begin(),
                     next.followers.end());
  }
  Unblock(step);
}

void StepGraph::PromoteLeaders(Step& step,
                               absl::FunctionRef<void(Step&)> promoted) {
  to_visit_ = {&step};
  while (!to_visit_.empty()) {
    const Step& next = *to_visit_.back();
    to_visit_.pop_back();
    for (const auto& [leader, serial] : next.leaders) {
      if (leader->serial != serial || leader->urgent) continue;
      leader->urgent = true;
      promoted(*leader);
      to_visit_.push_back(leader);
    }
  }
}

void StepGraph::MarkSubmitted(Step& step) {
  step.submitted = true;
  const auto let_go = [&](Step* follower) {
    if (!ShareLane(step, *follower)) return false;
    follower->chained = true;
    --edges_;
    Unblock(*follower);
    return true;
  };
  step.followers.erase(
      std::remove_if(step.followers.begin(), step.followers.end(), let_go),
      step.followers.end());
}

void StepGraph::MakeGhost(Step& step) {
  if (step.read.indexed()) reads_.Erase(step.read);
  if (step.write.indexed() && !step.hides_others) writes_.Erase(step.write);
}

void StepGraph::Remove(Step& step) {
  if (step.read.indexed()) reads_.Erase(step.read);
  if (step.write.indexed()) writes_.Erase(step.write);
  for (Step* follower : step.followers) Unblock(*follower);
  edges_ -= step.followers.size();
  std::destroy_at(&step);
  spare_.push_back(::new (&step) Step);
  --size_;
}

Step* StepGraph::TakeReady() {
  if (ready_.empty()) return nullptr;
  Step* const step = ready_.front();
  ready_.pop_front();
  return step;
}

}  // namespace berth::internal
