#include "actors/placement_actor.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

namespace berth::internal {
namespace {

// Nothing announces that another process or an arena could spare memory, so
// while a request waits the pools look this often.
constexpr std::chrono::milliseconds kTick(50);

std::vector<std::string> NamesOf(
    const std::vector<std::shared_ptr<Station>>& stations) {
  std::vector<std::string> names;
  names.reserve(stations.size());
  for (const auto& station : stations) names.push_back(station->name());
  return names;
}

absl::Status WaitEndedByShutdown() {
  return absl::CancelledError(
      "the service shut down while the request waited for memory");
}

}  // namespace

PlacementActor::PlacementActor(std::shared_ptr<PlacementPort> port,
                               std::vector<std::shared_ptr<Station>> stations,
                               std::unique_ptr<Policy> policy)
    : port_(std::move(port)),
      stations_(std::move(stations)),
      placer_(NamesOf(stations_), std::move(policy)) {}

void PlacementActor::Handle(message::Place message, Instant now) {
  Gather(now);
  Place(std::move(message.request), now);
  port_->NoteRouted();
}

void PlacementActor::Handle(message::Refused message, Instant now) {
  Gather(now);
  placer_.NoteRefusal(*message.request, message.device, std::move(message.why),
                      message.room_version);
  Place(std::move(message.request), now);
}

void PlacementActor::Handle(const message::Withdraw& message, Instant /*now*/) {
  if (!waiting_.contains(message.request.get())) return;
  placer_.Withdraw(*message.request);
  Release(message.request.get())->Answer(AllocationCancelled());
}

void PlacementActor::Handle(message::Relay message, Instant /*now*/) {
  stations_[message.device]->pool_address.Send(std::move(message.message));
  port_->NoteRouted();
}

void PlacementActor::Handle(message::EndWaits /*message*/, Instant now) {
  Gather(now);
  waits_ended_ = true;
  while (Claim* claim = placer_.TakeOldest()) {
    Release(claim)->Answer(WaitEndedByShutdown());
  }
}

Instant PlacementActor::Advance(Instant now) {
  if (!placer_.has_waiters()) return kNever;
  if (now >= next_tick_) {
    next_tick_ = now + kTick;
    placer_.ForgetRefusals();
    for (const std::shared_ptr<Station>& station : stations_) {
      if (station->pool.shared() || !station->Hoards().empty()) {
        station->pool_address.Send(message::Resample{});
      }
    }
  }
  port_->SetWaiters(true);
  Gather(now);
  while (Claim* claim = placer_.TakeExpired(now)) {
    const absl::Status why = placer_.TimedOut(*claim);
    Release(claim)->Answer(why);
  }
  // One that has left may have been keeping others out.
  while (Claim* claim = placer_.TakeServable()) Place(Release(claim), now);
  return placer_.has_waiters() ? std::min(next_tick_, placer_.next_deadline())
                               : kNever;
}

void PlacementActor::Gather(Instant now) {
  size_t failed = 0;
  for (const std::shared_ptr<Station>& station : stations_) {
    const Report report = station->Measure(/*for_placement=*/true);
    if (!report.failure.ok()) ++failed;
    placer_.Update(station->slot(), report);
    station->ResampleIfOlder(now, kSampleLifetime);
  }
  if (std::exchange(failed_stations_, failed) != failed) {
    // Some may now be waiting for nothing.
    std::vector<RefPtr<AllocateRequest>> all;
    while (Claim* claim = placer_.TakeOldest()) all.push_back(Release(claim));
    for (RefPtr<AllocateRequest>& request : all) Place(std::move(request), now);
  }
  while (Claim* claim = placer_.TakeServable()) Place(Release(claim), now);
}

void PlacementActor::Place(RefPtr<AllocateRequest> request, Instant now) {
  if (request->cancelled()) return request->Answer(AllocationCancelled());
  Placer::Decision decision = placer_.Place(*request, now);
  switch (decision.kind) {
    case Placer::Decision::Kind::kOffer:
      return stations_[decision.device]->Offer(std::move(request),
                                               decision.booked_bytes);
    case Placer::Decision::Kind::kRefuse:
      return request->Answer(std::move(decision.refusal));
    case Placer::Decision::Kind::kWait:
      break;
  }
  if (waits_ended_) {
    placer_.Withdraw(*request);
    return request->Answer(WaitEndedByShutdown());
  }
  port_->SetWaiters(true);
  const Claim* const claim = request.get();
  waiting_.emplace(claim, std::move(request));
}

RefPtr<AllocateRequest> PlacementActor::Release(Claim* claim) {
  RefPtr<AllocateRequest> request = std::move(waiting_.extract(claim).mapped());
  if (waiting_.empty()) port_->SetWaiters(false);
  return request;
}

}  // namespace berth::internal
