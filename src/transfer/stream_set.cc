#include "transfer/stream_set.h"

#include <algorithm>

#include "absl/status/status.h"
#include "core/status_macros.h"

namespace berth::internal {

absl::Status StreamSet::Open() {
  BERTH_ASSIGN_OR_RETURN(
      up_, Add(processor_, {.direction = Direction::kUp, .kernel = true}));
  BERTH_ASSIGN_OR_RETURN(
      down_, Add(processor_, {.direction = Direction::kDown, .kernel = true}));
  BERTH_ASSIGN_OR_RETURN(
      within_,
      Add(processor_, {.direction = Direction::kWithin, .kernel = true}));
  BERTH_ASSIGN_OR_RETURN(zero_,
                         Add(processor_, {.direction = Direction::kZero}));
  // The GPU interleaves uploads from different streams, but not DMA downloads,
  // whatever their priority. So urgent downloads use the copy kernel.
  BERTH_ASSIGN_OR_RETURN(
      urgent_up_,
      Add(processor_, {.direction = Direction::kUp, .kernel = true}));
  BERTH_ASSIGN_OR_RETURN(urgent_down_,
                         Add(processor_, {.direction = Direction::kDown,
                                          .kernel = true,
                                          .competitor = down_}));
  return absl::OkStatus();
}

StreamBatcher& StreamSet::For(Direction direction, bool urgent,
                              uint64_t bytes) {
  const bool small_urgent = urgent && bytes <= RouteChooser::kKernelPieceBytes;
  if (direction == Direction::kUp) return small_urgent ? *urgent_up_ : *up_;
  if (direction == Direction::kDown) {
    return small_urgent && routes_.kernel_ready(now_) ? *urgent_down_ : *down_;
  }
  return direction == Direction::kZero ? *zero_ : *within_;
}

absl::StatusOr<StreamBatcher*> StreamSet::From(Processor& source,
                                               Direction direction) {
  StreamBatcher*& batcher = from_[{&source, direction}];
  if (batcher == nullptr) {
    BERTH_ASSIGN_OR_RETURN(
        batcher, Add(direction == Direction::kPeer ? processor_ : source,
                     {.direction = direction, .peer = &source}));
  }
  return batcher;
}

void StreamSet::Retire(Instant now, Progress& progress,
                       const PeerFailed& peer_failed) {
  now_ = now;
  for (const std::unique_ptr<Member>& member : members_) {
    if (!member->batcher.in_flight()) continue;
    const bool was_ok = member->batcher.failure().ok();
    member->batcher.Retire(now, progress);
    const absl::Status& failure = member->batcher.failure();
    if (member->peer == nullptr) {
      failure_.Update(failure);
    } else if (was_ok && !failure.ok()) {
      peer_failed(*member->peer, failure);
    }
  }
}

void StreamSet::Submit(Instant now, Progress& progress) {
  urgent_up_->Submit(now, progress);
  urgent_down_->Submit(now, progress);
  for (const std::unique_ptr<Member>& member : members_) {
    member->batcher.Submit(now, progress);
  }
}

bool StreamSet::idle() const {
  return std::all_of(members_.begin(), members_.end(),
                     [](const auto& member) { return member->batcher.idle(); });
}

uint32_t StreamSet::active_streams() const {
  return static_cast<uint32_t>(std::count_if(
      members_.begin(), members_.end(),
      [](const auto& member) { return member->batcher.in_flight(); }));
}

Instant StreamSet::waiting_since() const {
  Instant earliest = kNever;
  for (const std::unique_ptr<Member>& member : members_) {
    if (member->peer == nullptr)
      earliest = std::min(earliest, member->batcher.waiting_since());
  }
  return earliest;
}

PeerWaits::List StreamSet::peer_waits() const {
  PeerWaits::List waits;
  if (from_.empty()) return waits;
  for (const std::unique_ptr<Member>& member : members_) {
    if (member->peer != nullptr && member->batcher.in_flight())
      waits.emplace_back(member->peer, member->batcher.waiting_since());
  }
  return waits;
}

absl::StatusOr<StreamBatcher*> StreamSet::Add(Processor& owner,
                                              StreamBatcher::Setup setup) {
  BERTH_ASSIGN_OR_RETURN(
      setup.queue, CallBackend([&] {
        return owner.CreateQueue({.kernel = setup.kernel, .wake = wake_});
      }));
  members_.push_back(std::make_unique<Member>(
      Member{StreamBatcher(std::move(setup), routes_, counters_),
             &owner != &processor_ ? &owner : nullptr}));
  return &members_.back()->batcher;
}

}  // namespace berth::internal
