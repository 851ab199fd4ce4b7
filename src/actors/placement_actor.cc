#include "actors/placement_actor.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "core/errors.h"

namespace berth::internal {
namespace {

// Neither another process nor an arena announces that it has memory to spare,
// so while a request waits, the pools recheck their free memory this often.
constexpr std::chrono::milliseconds kTick(50);
// Options::on_pressure is called again at most this often for each waiting
// request, and for at most one request per kTick.
constexpr std::chrono::milliseconds kNotifyInterval(100);

bool IsCpu(const DeviceInfo& device) {
  return device.is_host() ||
         device.processor->properties().capabilities.host_addressable;
}

// Finds which devices have peer access. Any two CPU devices do, to mimic GPUs.
std::vector<DeviceTopology> TopologiesOf(
    const std::vector<std::shared_ptr<DeviceHandle>>& devices) {
  std::vector<DeviceTopology> topologies;
  for (const auto& device : devices) {
    DeviceTopology topology{device->info.name, device->info.slot(),
                            DeviceSet::None()};
    for (const auto& other : devices) {
      if (IsCpu(device->info) || IsCpu(other->info)) {
        if (IsCpu(device->info) && IsCpu(other->info))
          topology.links.Add(other->info.slot());
        continue;
      }
      const Processor& here = *device->info.processor;
      const Processor& there = *other->info.processor;
      if (&here == &there) {
        topology.gpu = std::min(topology.gpu, other->info.slot());
      } else if (device->info.backend == other->info.backend &&
                 here.Reaches(there) && there.Reaches(here)) {
        topology.links.Add(other->info.slot());
      }
    }
    topologies.push_back(std::move(topology));
  }
  return topologies;
}

absl::Status WaitEndedByShutdown() {
  return absl::CancelledError(
      "the service shut down while the request waited for memory");
}

}  // namespace

PlacementActor::PlacementActor(
    std::shared_ptr<PlacementHandle> handle,
    std::vector<std::shared_ptr<DeviceHandle>> devices,
    std::shared_ptr<Policy> policy, PressureNotifier& pressure)
    : handle_(std::move(handle)),
      devices_(std::move(devices)),
      pressure_(pressure),
      placer_({TopologiesOf(devices_), std::move(policy)}) {}

void PlacementActor::Handle(message::Place message, Instant now) {
  ReadLoads(now);
  Place(std::move(message.request), now);
  handle_->NoteRouted();
}

void PlacementActor::Handle(message::Refused message, Instant now) {
  AllocateRequest& request = *message.request;
  if (absl::IsDeadlineExceeded(message.why)) {
    if (!request.parent) return DenyExpired(request, std::move(message.why));
    request.parent->group->failure.Update(message.why);
    return OnMemberDone(request, now);
  }
  if (request.parent) {
    request.parent->group->refusals.push_back(
        {request.member, std::move(message.why), message.room_version});
    return OnMemberDone(request, now);
  }
  placer_.NoteRefusal(request, 0, message.device, std::move(message.why),
                      message.room_version);
  ReadLoads(now);
  Place(std::move(message.request), now);
}

void PlacementActor::Handle(message::MemberAnswered message, Instant now) {
  AllocateRequest::Group& group = *message.request->parent->group;
  if (message.buffer.ok()) {
    group.buffers[message.request->member] = *std::move(message.buffer);
  } else {
    group.failure.Update(message.buffer.status());
  }
  OnMemberDone(*message.request, now);
}

void PlacementActor::Handle(const message::Withdraw& message, Instant /*now*/) {
  AllocateRequest& request = *message.request;
  if (waiting_.contains(&request)) {
    placer_.Withdraw(request);
    return TakeWaiter(&request)->Answer(AllocationCancelled());
  }
  if (request.group == nullptr) return;
  for (const RefPtr<AllocateRequest>& member : request.group->members) {
    if (!member) continue;
    member->Cancel();
    devices_[member->offered_to]->inbox.Send(message::Withdraw{member});
  }
}

void PlacementActor::Handle(const message::Choose& message, Instant now) {
  ReadLoads(now);
  handle_->NoteRouted();
  message.request->Answer(placer_.Choose(*message.request));
}

void PlacementActor::Handle(const message::Explain& message, Instant now) {
  ReadLoads(now);
  handle_->NoteRouted();
  message.request->Answer(placer_.Explain(*message.request));
}

void PlacementActor::Handle(message::Forward message, Instant /*now*/) {
  DeviceHandle& device = *devices_[message.device];
  // Mark the device as draining now, or the next allocation could be placed
  // there before the device's actor has handled the message.
  if (const auto* drain = std::get_if<message::Drain>(&message.message)) {
    device.health.AnnounceDrain(
        drain->resumes,
        Unavailable(Reason::kDraining, device.info.name + " is draining"));
  }
  device.inbox.Send(std::move(message.message));
  handle_->NoteRouted();
}

void PlacementActor::Handle(message::EndWaits /*message*/, Instant now) {
  ReadLoads(now);
  waits_ended_ = true;
  while (PlacementClaim* claim = placer_.TakeFirst()) {
    TakeWaiter(claim)->Answer(WaitEndedByShutdown());
  }
}

Instant PlacementActor::Advance(Instant now) {
  if (!placer_.has_waiters()) return kNever;
  const bool ticks = now >= next_tick_;
  // Check that on_pressure is idle first, so the loads include what it freed.
  const bool notifies = ticks && pressure_.idle();
  if (ticks) {
    next_tick_ = now + kTick;
    placer_.ForgetRefusals();
    for (const std::shared_ptr<DeviceHandle>& device : devices_) {
      if (device->pool.shared() || !device->reclaimables.WithSpare().empty()) {
        device->inbox.Send(message::Resample{});
      }
    }
  }
  handle_->SetWaiters(true);
  ReadLoads(now);
  while (PlacementClaim* claim = placer_.TakeExpired(now)) {
    absl::Status why = placer_.TimedOut(*claim);
    Deny(*TakeWaiter(claim), std::move(why));
  }
  // An expired request may have been blocking later requests in the queue.
  while (PlacementClaim* claim = placer_.TakeServable())
    Place(TakeWaiter(claim), now);
  if (notifies) NotifyAgain(now);
  return placer_.has_waiters() ? std::min(next_tick_, placer_.next_deadline())
                               : kNever;
}

void PlacementActor::ReadLoads(Instant now) {
  DeviceSet healthy;
  for (const std::shared_ptr<DeviceHandle>& device : devices_) {
    const LoadSnapshot snapshot = device->ReadLoad();
    if (!snapshot.failure.ok()) healthy.Remove(device->info.slot());
    placer_.Update(device->info.slot(), snapshot);
    device->ResampleIfOld(now);
  }
  if (std::exchange(healthy_, healthy) != healthy) {
    // Place all waiters again, since some may have no healthy device left.
    std::vector<RefPtr<AllocateRequest>> all;
    while (PlacementClaim* claim = placer_.TakeFirst())
      all.push_back(TakeWaiter(claim));
    for (RefPtr<AllocateRequest>& request : all) Place(std::move(request), now);
  }
  while (PlacementClaim* claim = placer_.TakeServable())
    Place(TakeWaiter(claim), now);
}

void PlacementActor::Place(RefPtr<AllocateRequest> request, Instant now) {
  if (request->cancelled()) return request->Answer(AllocationCancelled());
  const bool had_waited = request->has_waited;
  Placer::Decision decision = placer_.Place(*request, now);
  const bool waits = decision.kind == Placer::Decision::Kind::kWait;
  // A short wait can run out before the request reaches the queue.
  if (!had_waited && (waits || absl::IsDeadlineExceeded(decision.refusal)))
    handle_->tenants.CountWait(request->tenant_name());
  if (waits) return Enqueue(request, now);
  if (decision.kind == Placer::Decision::Kind::kRefuse) {
    return NotifyOrDeny(request, std::move(decision.refusal), now);
  }
  if (request->group != nullptr) return OfferMembers(request, decision);
  const Placer::Offer& offer = decision.offers.front();
  devices_[offer.device]->Offer(std::move(request), offer.booked_bytes,
                                offer.counters);
}

void PlacementActor::NotifyOrDeny(const RefPtr<AllocateRequest>& request,
                                  absl::Status why, Instant now) {
  if (!absl::IsResourceExhausted(why) || !request->may_notify ||
      request->was_notified() || !placer_.LacksOnlyRoom(*request)) {
    return Deny(*request, std::move(why));
  }
  Pressure pressure = placer_.PressureOf(*request);
  request->notified_at = now;
  request->refusals.clear();
  pressure_.Notify(std::move(pressure), [handle = handle_, request] {
    handle->Route(message::Place{request});
  });
}

absl::Status PlacementActor::WithHolders(const absl::Status& why,
                                         const AllocateRequest& request) const {
  constexpr int kMostDevices = 8;
  const std::string_view viewer = request.tenant_name();
  std::string text(why.message());
  int described = 0;
  for (const std::shared_ptr<DeviceHandle>& device : devices_) {
    if (!request.devices.contains(device->info.slot())) continue;
    std::string holders = device->pool.ReadHolders(
        [&](const HolderTable& table) { return table.Describe(viewer); });
    // A device's own refusal already says what residencies hold.
    if (device->spill != nullptr && absl::IsDeadlineExceeded(why)) {
      const std::string holds = device->spill->DescribeHolds(
          device->info.index, /*with_names=*/viewer.empty());
      absl::StrAppend(&holders,
                      holders.empty() || holds.empty() ? "" : ", and ", holds);
    }
    if (holders.empty()) continue;
    absl::StrAppend(&text, "; ", device->info.is_host() ? "in " : "on ",
                    device->info.name, ", ", holders);
    if (++described == kMostDevices) break;
  }
  return WithReason({why.code(), text}, ReasonOf(why));
}

void PlacementActor::Deny(AllocateRequest& request, absl::Status why) {
  if (absl::IsResourceExhausted(why) || absl::IsDeadlineExceeded(why)) {
    if (!request.for_node) handle_->tenants.CountRefusal(request.tenant_name());
    if (ReasonOf(why) != Reason::kNeverFits) why = WithHolders(why, request);
  }
  if (const auto recording = handle_->recording.Get())
    recording->AddRefused(request);
  request.Answer(std::move(why));
}

void PlacementActor::DenyExpired(AllocateRequest& request, absl::Status why) {
  if (!request.has_waited) handle_->tenants.CountWait(request.tenant_name());
  Deny(request, std::move(why));
}

void PlacementActor::Enqueue(const RefPtr<AllocateRequest>& request,
                             Instant now) {
  if (waits_ended_) {
    placer_.Withdraw(*request);
    return request->Answer(WaitEndedByShutdown());
  }
  handle_->SetWaiters(true);
  if (request->may_notify && !request->was_notified() &&
      placer_.LacksOnlyRoom(*request)) {
    request->notified_at = now;
    pressure_.NotifyUnlessBehind(placer_.PressureOf(*request));
  }
  waiting_.emplace(request.get(), request);
}

void PlacementActor::NotifyAgain(Instant now) {
  AllocateRequest* next = nullptr;
  Instant before = now - kNotifyInterval;
  for (const auto& [rank, bucket] : placer_.buckets()) {
    AllocateRequest& request = *waiting_.at(&bucket->first());
    if (request.may_notify && request.notified_at < before &&
        placer_.LacksOnlyRoom(request)) {
      next = &request;
      before = request.notified_at;
    }
  }
  if (next == nullptr) return;
  next->notified_at = now;
  pressure_.NotifyUnlessBehind(placer_.PressureOf(*next));
}

void PlacementActor::OfferMembers(const RefPtr<AllocateRequest>& request,
                                  const Placer::Decision& decision) {
  AllocateRequest::Group& group = *request->group;
  const size_t size = group.sizes.size();
  const bool share_a_device = decision.offers.size() != size;
  group.buffers.assign(size, View());
  group.members_out = size;
  for (size_t i = 0; i < size; ++i) {
    const Placer::Offer& offer = decision.offers[share_a_device ? 0 : i];
    const uint64_t bytes = group.sizes[i];
    auto member = MakeRef<AllocateRequest>(nullptr, AdmissionLimiter::Permit());
    member->parent = request;
    member->member = i;
    member->spec = request->spec;
    member->spec.bytes = bytes;
    member->zeroed = request->zeroed;
    member->for_node = request->for_node;
    member->label = request->label;
    member->sent = request->sent;
    member->min_compute_capability = request->min_compute_capability;
    member->affinity_key = request->affinity_key;
    member->priority = request->priority;
    member->deadline = request->deadline;
    member->tenant = request->tenant;
    member->redirect = [handle = handle_,
                        self = member.get()](Result<View> buffer) {
      handle->actor.Send(
          message::MemberAnswered{RefPtr(self), std::move(buffer)});
    };
    group.members.push_back(member);
    group.devices.push_back(offer.device);
    const uint64_t booked =
        share_a_device && offer.booked_bytes != 0 ? bytes : offer.booked_bytes;
    devices_[offer.device]->Offer(std::move(member), booked, offer.counters);
  }
}

void PlacementActor::OnMemberDone(AllocateRequest& member, Instant now) {
  RefPtr<AllocateRequest> request = std::move(member.parent);
  AllocateRequest::Group& group = *request->group;
  group.members[member.member] = {};
  if (--group.members_out != 0) return;
  group.members.clear();
  const std::vector<int> devices = std::exchange(group.devices, {});
  if (group.failure.ok() && group.refusals.empty())
    return request->Answer(View());

  // Freeing the group's granted buffers looks like new free memory, so without
  // a back-off a waiting group would retry in a busy loop.
  if (request->has_waited && group.refusals.size() < group.sizes.size()) {
    placer_.BackOff(*request);
  }
  group.buffers.clear();
  const bool share_a_device = request->parts.size() != group.sizes.size();
  if (absl::IsDeadlineExceeded(group.failure))
    return DenyExpired(*request, group.failure);
  if (!group.failure.ok()) return request->Answer(group.failure);
  for (auto& [index, why, room_version] : std::exchange(group.refusals, {})) {
    placer_.NoteRefusal(*request, share_a_device ? 0 : index, devices[index],
                        std::move(why), room_version);
  }
  ReadLoads(now);
  Place(std::move(request), now);
}

RefPtr<AllocateRequest> PlacementActor::TakeWaiter(PlacementClaim* claim) {
  RefPtr<AllocateRequest> request = std::move(waiting_.extract(claim).mapped());
  if (waiting_.empty()) handle_->SetWaiters(false);
  return request;
}

}  // namespace berth::internal
