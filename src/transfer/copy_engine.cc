#include "transfer/copy_engine.h"

#include <algorithm>
#include <chrono>

#include "absl/strings/str_format.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

// On a healthy device, what is in flight at a deadline ends well within this.
// After it the reply goes out anyway, and the buffers stay held.
constexpr std::chrono::milliseconds kGrace(10);
constexpr std::chrono::milliseconds kHostAccessRetry(1);

// For a leg of a transfer whose first failure is recorded already.
absl::Status AlreadyFailed() {
  return absl::AbortedError("another part of the request failed");
}

}  // namespace

absl::Status DeviceFailed(int device, const absl::Status& cause) {
  return absl::DataLossError(
      absl::StrFormat("device %d has failed: %s", device, cause.message()));
}

absl::StatusOr<std::unique_ptr<CopyEngine>> CopyEngine::Create(Setup setup) {
  auto engine = std::make_unique<CopyEngine>(std::move(setup));
  const Setup& own = engine->setup_;
  BERTH_RETURN_IF_ERROR(engine->lanes_.Open());
  BERTH_ASSIGN_OR_RETURN(
      StagingReserve reserve,
      StagingReserve::Create(*own.processors[own.device]->pinned_memory(),
                             own.staging_threads));
  engine->stager_.emplace(std::move(reserve), engine->lanes_, *own.staging,
                          own.wake);
  return engine;
}

CopyEngine::CopyEngine(Setup setup)
    : setup_(std::move(setup)),
      lanes_(*setup_.processors[setup_.device], *setup_.meters),
      graph_([this](Step& step, bool held_up) { OnHeldUp(step, held_up); }) {}

// Only kClose legs can be left, whose signals came after the reply.
CopyEngine::~CopyEngine() {
  shares_.clear_and_dispose([](Share* share) { share->transfer = {}; });
}

void CopyEngine::Admit(RefPtr<Transfer> transfer) {
  Share& share = transfer->ShareOf(setup_.device);
  share.serial = ++last_serial_;
  // One that another device holds up needs an early reply too.
  const Instant deadline = abandoned_.ok() ? transfer->deadline : kAtOnce;
  if (deadline != kNever) SetAlarm(share, deadline);
  // The stream may have ended while this was in the mailbox, and an allocation
  // may be counting on the buffers. Poll deals with an error.
  if (transfer->after != nullptr &&
      !HasPassed(*transfer->after).value_or(false)) {
    share.waits_for_application = true;
    held_up_.Add(transfer, transfer->after->position());
  }
  bytes_in_flight_ += share.bytes;
  share.transfer = std::move(transfer);
  shares_.push_back(share);

  for (Leg& leg : share.transfer->legs) {
    if (leg.device == setup_.device) AddStep(share, leg);
  }
  if (!failure_.ok() && !share.only_waits) return Stop(share, failure_);
  if (!abandoned_.ok()) Stop(share, abandoned_);
}

void CopyEngine::OnSignal(Transfer& transfer, uint32_t leg, News news) {
  Leg& follower = transfer.legs[leg];
  Step* const step = follower.step;
  if (news != News::kDone) {
    const bool held_up = news == News::kHeldUp;
    held_up ? ++follower.awaits_held_up : --follower.awaits_held_up;
    if (step != nullptr) graph_.CountHoldUp(*step, held_up);
    return;
  }
  // A signal can come before the transfer itself.
  if (--follower.awaits != 0 || step == nullptr) return;
  graph_.Unblock(*step);
  if (!transfer.failed()) return;
  StopWaitingForApplication(*step->share);
  Drop(*step, AlreadyFailed());
}

void CopyEngine::Cancel(Transfer& transfer) {
  Stop(transfer.ShareOf(setup_.device),
       absl::CancelledError("the copy was cancelled"));
}

void CopyEngine::AfterTicket(uint64_t ticket, BarrierDone done) {
  barriers_.push_back({ticket, std::move(done)});
}

void CopyEngine::Fail(const absl::Status& why) {
  if (!failure_.ok()) return;
  failure_ = DeviceFailed(setup_.device, why);
  setup_.failed(why);
  // Stopping a share can close that share, and no other.
  for (auto next = shares_.begin(); next != shares_.end();) {
    Share& share = *next++;
    if (!share.only_waits) Stop(share, failure_);
  }
}

void CopyEngine::Abandon(const absl::Status& why, Instant now) {
  abandoned_ = why;
  for (Share& share : shares_) SetAlarm(share, std::min(share.alarm, now));
}

bool CopyEngine::Poll(Instant now) {
  now_ = now;
  progress_.moved =
      held_up_.Poll(now, [this](const RefPtr<Transfer>& transfer) {
        return CheckFence(*transfer);
      });
  RingAlarms(now);
  lanes_.Retire(now, progress_, setup_.failed_abroad);
  if (!lanes_.failure().ok()) Fail(lanes_.failure());
  // Submitting a step can make its followers ready.
  do {
    Settle();
    lanes_.Submit(now, progress_);
  } while (!progress_.submitted.empty());
  PassBarriers();
  return progress_.moved;
}

void CopyEngine::CheckApplication() {
  held_up_.PollAll([this](const RefPtr<Transfer>& transfer) {
    return CheckFence(*transfer);
  });
}

std::optional<std::vector<StreamView>> CopyEngine::StreamsOf(
    const Transfer& transfer) const {
  std::vector<StreamView> streams;
  for (const Leg& leg : transfer.legs) {
    if (leg.device != setup_.device || leg.ended || CopiesNothing(leg.work))
      continue;
    if (leg.step == nullptr || !leg.step->submitted) return std::nullopt;
    const std::optional<StreamView> stream = leg.step->lane->stream();
    if (!stream) return std::nullopt;
    if (std::find(streams.begin(), streams.end(), *stream) == streams.end())
      streams.push_back(*stream);
  }
  return streams;
}

inline void CopyEngine::AddStep(Share& share, Leg& leg) {
  Step& step = graph_.Create();
  leg.step = &step;
  step.leg = &leg;
  step.share = &share;
  if (!CopiesNothing(leg.work)) step.pieces = leg.pieces;
  if (IsDirect(leg.work) && leg.pieces.size() > 1)
    step.unchecked = leg.pieces.size();
  step.to = leg.to.block();
  step.from = leg.from.block();
  step.urgent = share.transfer->priority == Priority::kUrgent;
  ChooseLane(step);
  const uint32_t fences = share.waits_for_application ? 1 : 0;
  step.held_up_by = fences + leg.awaits_held_up;
  step.blockers = fences + (leg.awaits != 0 ? 1 : 0);
  graph_.Add(step);
}

// Staged work gets its lanes a chunk at a time, from the stager.
void CopyEngine::ChooseLane(Step& step) {
  const Leg& leg = *step.leg;
  const auto local = [&](Direction direction) {
    step.lane = &lanes_.For(direction, step.urgent, leg.footprint.bytes);
  };
  switch (leg.work) {
    case Work::kUp:
      return local(Direction::kUp);
    case Work::kDown:
      return local(Direction::kDown);
    case Work::kWithin:
      return local(Direction::kWithin);
    case Work::kZero:
      return local(Direction::kZero);
    case Work::kPeer:
      step.lane = LaneFromSource(step, Direction::kPeer);
      return;
    case Work::kBounce:
      step.source_lane = LaneFromSource(step, Direction::kDown);
      return;
    default:
      return;
  }
}

// Null if it cannot be made, which fails the transfer.
Lane* CopyEngine::LaneFromSource(const Step& step, Direction direction) {
  const absl::StatusOr<Lane*> lane =
      lanes_.From(*setup_.processors[step.leg->source_device], direction);
  if (!lane.ok()) step.share->transfer->Fail(lane.status());
  return lane.value_or(nullptr);
}

// A step that has become urgent comes here again, perhaps with parts in flight.
inline void CopyEngine::Start(Step& step) {
  if (step.share->transfer->failed()) step.pieces = {};
  if (step.pieces.empty()) {
    if (step.parts_in_flight == 0) progress_.finished.push_back(&step);
  } else if (step.lane != nullptr) {
    step.lane->Push(step);
  } else {
    stager_->Push(step);
  }
}

// Returns whether the transfer has stopped waiting for the application.
bool CopyEngine::CheckFence(Transfer& transfer) {
  Share& share = transfer.ShareOf(setup_.device);
  if (!share.waits_for_application) return true;
  const absl::StatusOr<bool> passed = HasPassed(*transfer.after);
  if (!passed.ok()) {
    if (absl::IsDataLoss(passed.status())) setup_.suspect();
    if (!HasStopped(passed)) setup_.keep_buffers(transfer);
    Stop(share, passed.status());
  } else if (*passed) {
    StopWaitingForApplication(share);
  }
  return !share.waits_for_application;
}

void CopyEngine::StopWaitingForApplication(Share& share) {
  if (!std::exchange(share.waits_for_application, false)) return;
  for (Leg& leg : share.transfer->legs) {
    if (leg.device != setup_.device || leg.step == nullptr) continue;
    graph_.CountHoldUp(*leg.step, false);
    graph_.Unblock(*leg.step);
  }
}

// Memory that waits for the application is in use, not about to be free, so no
// allocation must wait for it.
void CopyEngine::OnHeldUp(Step& step, bool held_up) const {
  if (step.uses_buffers == held_up) return;
  step.uses_buffers = held_up;
  for (Block* block : {step.leg->to.block(), step.leg->from.block()}) {
    if (block == nullptr) continue;
    held_up ? block->AddUser() : block->DropUser();
  }
  Tell(*step.share->transfer, *step.leg,
       held_up ? News::kHeldUp : News::kNoLongerHeldUp);
}

void CopyEngine::Stop(Share& share, const absl::Status& why) {
  const RefPtr<Transfer> transfer = share.transfer;
  if (!transfer) return;
  StopWaitingForApplication(share);
  for (Leg& leg : transfer->legs) {
    if (leg.device == setup_.device && !leg.ended) Drop(*leg.step, why);
  }
}

// Gives up whatever part of the step has not reached the hardware.
void CopyEngine::Drop(Step& step, const absl::Status& why) {
  const Leg& leg = *step.leg;
  if (!CopiesNothing(leg.work) && step.pieces.empty()) return;
  if (leg.work != Work::kClose) step.share->transfer->Fail(why);
  // Another device may be using the memory, and will signal when it is not.
  if (leg.awaits != 0) return;
  step.pieces = {};
  step.unlink();
  if (step.parts_in_flight == 0) EndStep(step);
}

void CopyEngine::RingAlarms(Instant now) {
  while (next_alarm() <= now) {
    Share& share = *alarms_.begin()->second;
    const RefPtr<Transfer> transfer = share.transfer;
    const absl::Status why = abandoned_.ok() ? PastDeadline() : abandoned_;
    if (!std::exchange(share.overdue, true)) {
      SetAlarm(share, now + kGrace);
      Stop(share, why);
    } else {
      SetAlarm(share,
               transfer->ReplyEarly(why) ? kNever : now + kHostAccessRetry);
    }
  }
}

void CopyEngine::SetAlarm(Share& share, Instant when) {
  if (share.alarm != kNever) alarms_.erase({share.alarm, share.serial});
  share.alarm = when;
  if (when != kNever) alarms_.emplace(std::pair(when, share.serial), &share);
}

// Follows up everything that has happened, until there is nothing left but to
// submit.
void CopyEngine::Settle() {
  for (Job* job : progress_.submitted) {
    if (!job->is_parcel) graph_.MarkSubmitted(static_cast<Step&>(*job));
  }
  progress_.submitted.clear();
  do {
    // The list grows as it is read.
    for (size_t next = 0; next < progress_.finished.size();) {
      Job& job = *progress_.finished[next++];
      if (job.is_parcel) {
        stager_->OnLaneFinished(job, progress_);
        continue;
      }
      EndStep(static_cast<Step&>(job));
      progress_.moved = true;
    }
    progress_.finished.clear();
    while (Step* step = graph_.TakeReady()) Start(*step);
    stager_->Poll(progress_);
  } while (!progress_.finished.empty());
}

void CopyEngine::EndStep(Step& step) {
  if (step.uses_buffers) OnHeldUp(step, false);
  Leg& leg = *step.leg;
  Share& share = *step.share;
  leg.step = nullptr;
  if (!step.status.ok()) {
    if (failure_.ok() && absl::IsDataLoss(step.status)) setup_.suspect();
    share.transfer->Fail(failure_.ok() ? step.status : failure_);
  }
  graph_.Remove(step);
  EndLeg(share, leg);
}

void CopyEngine::EndLeg(Share& share, Leg& leg) {
  leg.ended = true;
  bytes_in_flight_ -= leg.footprint.bytes;
  RefPtr<Transfer> transfer;
  if (--share.open_legs == 0) {
    share.unlink();
    if (share.alarm != kNever) SetAlarm(share, kNever);
    if (share.bytes != 0 && share.transfer->sent != kNever &&
        !share.transfer->failed())
      setup_.meters->copies.Add(share.transfer->sent, now_);
    transfer = std::move(share.transfer);
  } else {
    transfer = share.transfer;
  }
  if ((leg.to.TryRelease() || TryReleaseElsewhere(leg.to)) &&
      (leg.from.TryRelease() || TryReleaseElsewhere(leg.from))) {
    return Conclude(*transfer, leg);
  }
  ConcludeOnReleaser(std::move(transfer), leg);
}

void CopyEngine::ConcludeOnReleaser(RefPtr<Transfer> transfer, Leg& leg) {
  ++with_releaser_;
  setup_.releaser->Post([this, &leg, transfer = std::move(transfer)] {
    leg.to = {};
    leg.from = {};
    Conclude(*transfer, leg);
    --with_releaser_;
    // The queue is shorter, which subscribers must hear.
    setup_.wake();
  });
}

// For a block's last hold. False if the application's code has to run first.
bool CopyEngine::TryReleaseElsewhere(Hold& hold) const {
  if (hold.block()->origin().release == Block::Release::kUserCode) return false;
  // Nobody can see when this is freed, so the reply need not wait for it.
  setup_.staging->Post([last = std::move(hold)] {});
  return true;
}

// Runs here or on the releaser, once the leg holds nothing.
void CopyEngine::Conclude(Transfer& transfer, Leg& leg) const {
  if (leg.work != Work::kClose) transfer.LegDone(leg);
  if (leg.signals) Tell(transfer, leg, News::kDone);
}

void CopyEngine::Tell(Transfer& transfer, const Leg& leader, News news) const {
  if (!leader.signals) return;
  const Signal own{static_cast<uint32_t>(&leader - transfer.legs.data()), 0};
  const auto [first, last] =
      std::equal_range(transfer.signals.begin(), transfer.signals.end(), own,
                       [](Signal a, Signal b) { return a.leader < b.leader; });
  for (auto signal = first; signal != last; ++signal) {
    setup_.signal(RefPtr<Transfer>(&transfer), signal->follower, news);
  }
}

// A transfer whose call returned before the barrier's began is ahead of every
// later ticket in `shares_`, so only the oldest share needs a look.
void CopyEngine::PassBarriers() {
  while (!barriers_.empty() &&
         (!abandoned_.ok() || shares_.empty() ||
          shares_.front().ticket > barriers_.front().ticket)) {
    Task done = [done = std::move(barriers_.front().done),
                 outcome = abandoned_]() mutable { done(outcome); };
    barriers_.pop_front();
    if (with_releaser_ == 0) {
      done();
    } else {
      setup_.releaser->Post(std::move(done));
    }
  }
}

}  // namespace berth::internal
