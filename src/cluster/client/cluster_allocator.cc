#include "cluster/client/cluster_allocator.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/clock.h"
#include "core/errors.h"

namespace berth::cluster {

using internal::Clock;

namespace {

// The least time that a node gets to answer an allocation.
// AllocateOptions::wait sets a deadline, which could otherwise pass within the
// round trip, and fail a request for which there is room.
constexpr auto kLeastReplyTime = kHeartbeat;

absl::Status AsTemporary(const absl::Status& refusal) {
  if (ReasonOf(refusal) != Reason::kNeverFits) return refusal;
  return absl::ResourceExhaustedError(refusal.message());
}

std::shared_ptr<const RemoteBlock::Inherited> OptionsToInherit(
    const RemoteAllocationRequest& request) {
  RemoteBlock::Inherited inherited = {
      {request.alignment, request.affinity_key, request.min_compute_capability,
       request.priority, request.kind},
      std::string(request.tenant_name()),
      request.label};
  if (inherited == RemoteBlock::Inherited()) return nullptr;
  return std::make_shared<RemoteBlock::Inherited>(std::move(inherited));
}

}  // namespace

void ClusterAllocator::Start(Ticket ticket, RemoteAllocationRequest request) {
  const Instant now = Clock::now();
  // Allocations that are already waiting get any free memory first.
  Advance(now);
  Place(allocations_
            .emplace(ticket, Allocation{std::move(request), ticket, releases()})
            .first->second,
        now);
}

void ClusterAllocator::Cancel(Ticket ticket) {
  const auto entry = allocations_.find(ticket);
  if (entry == allocations_.end()) return;
  Allocation& allocation = entry->second;
  allocation.failure.Update(
      absl::CancelledError("the allocation was cancelled"));
  if (allocation.is_waiting) placer_.Withdraw(allocation);
  if (allocation.pending_offers == 0) Finish(allocation, allocation.failure);
}

void ClusterAllocator::EndWaits() {
  waits_ended_ = true;
  PlaceWaitersAgain();
}

void ClusterAllocator::Free(RemoteBlock::Buffer buffer) {
  if (!buffer.session->loss.ok()) return;
  ++frees_;
  network_.Send(buffer.session->peer, {wire::Free{buffer.id}});
  placer_.Credit(buffer.device, buffer.bytes);
}

bool ClusterAllocator::OnGranted(PeerId peer, const wire::Granted& granted) {
  const auto entry = offers_.find(granted.id);
  // Ignore a reply that belongs to an earlier session.
  if (entry == offers_.end() || entry->second.session->peer != peer)
    return true;
  const ClusterLedger::Node& node =
      placer_.ledger().nodes()[entry->second.session->node];
  const auto is_there = [&](int device) {
    return device >= 0 && device < node.end - node.first;
  };
  if (granted.status.ok() &&
      (granted.devices.size() != entry->second.members.size() ||
       !std::ranges::all_of(granted.devices, is_there))) {
    return false;
  }

  NodeOffer offer = std::move(offers_.extract(entry).mapped());
  Allocation& allocation = *offer.allocation;
  if (granted.is_counted) allocation.counted_by.insert(offer.session->node);
  // One of the picked devices was full, but the node's other devices may have
  // room. Ask once more, and let the node choose.
  if (absl::IsResourceExhausted(granted.status) && offer.parts.size() > 1 &&
      allocation.failure.ok() && !std::exchange(offer.node_chooses, true)) {
    Send(std::move(offer), /*is_booked=*/false);
    return true;
  }
  if (allocation.is_refused) {
    if (absl::IsResourceExhausted(granted.status) &&
        !granted.status.message().empty()) {
      allocation.failure = internal::WithReason(
          {allocation.failure.code(),
           absl::StrCat(allocation.failure.message(), "; on device ",
                        offer.devices.front(), ", ", granted.status.message())},
          ReasonOf(allocation.failure));
    }
  } else if (granted.status.ok()) {
    const auto inherited = OptionsToInherit(allocation);
    for (size_t i = 0; i < offer.members.size(); ++i) {
      const size_t member = offer.members[i];
      const uint64_t bytes = allocation.sizes[member];
      const int device = node.first + granted.devices[i];
      if (offer.node_chooses && device != offer.devices[i]) {
        offer.charges[i] = placer_.Count(allocation, bytes, device);
      }
      allocation.buffers[member] =
          RemoteBlock::Make({offer.session, granted.id + i, device, bytes,
                             std::move(offer.charges[i]), inherited},
                            *this, network_.tasks());
    }
  } else if (absl::IsInvalidArgument(granted.status) ||
             absl::IsPermissionDenied(granted.status)) {
    allocation.failure.Update(granted.status);
  } else if (ReasonOf(granted.status) == Reason::kNeverFits &&
             offer.parts.size() > 1 && !allocation.on_one_node) {
    // The node's quota can never hold all these parts, so allow it one fewer.
    ClusterPlacer::NoteLimit(
        allocation,
        {offer.session->node, offer.parts.size() - 1, granted.status});
  } else {
    for (size_t i = 0; i < offer.parts.size(); ++i) {
      ClusterPlacer::NoteRefusal(
          allocation,
          {offer.devices[i], allocation.parts[offer.parts[i]], granted.status});
    }
  }
  OnOfferEnded(allocation);
  return true;
}

void ClusterAllocator::OnLost(const NodeSession& session) {
  for (auto& [ticket, allocation] : allocations_) {
    placer_.ForgetRefusals(allocation, session.node);
  }
  std::vector<Allocation*> orphans;
  for (auto entry = offers_.begin(); entry != offers_.end();) {
    const auto offer = entry++;
    if (offer->second.session.get() != &session) continue;
    orphans.push_back(offer->second.allocation);
    offers_.erase(offer);
  }
  std::ranges::sort(orphans, {}, &Allocation::ticket);
  for (Allocation* allocation : orphans) OnOfferEnded(*allocation);
  // A waiter that only the lost node could serve must now fail.
  PlaceWaitersAgain();
}

Instant ClusterAllocator::Advance(Instant now) {
  while (PlacementClaim* claim = placer_.TakeExpired(now)) {
    Act(static_cast<Allocation&>(*claim),
        {.kind = ClusterPlacer::Decision::Kind::kRefuse,
         .refusal = placer_.TimedOut(*claim)},
        now);
  }
  while (PlacementClaim* claim = placer_.TakeServable(now)) {
    Place(static_cast<Allocation&>(*claim), now);
  }
  while (!expiries_.empty()) {
    const auto [expiry, ticket] = *expiries_.begin();
    if (expiry > now) return std::min(expiry, placer_.next_alarm());
    expiries_.erase(expiries_.begin());
    Expire(allocations_.at(ticket));
  }
  return placer_.next_alarm();
}

void ClusterAllocator::Place(Allocation& allocation, Instant now) {
  Act(allocation, placer_.Place(allocation, now), now);
}

void ClusterAllocator::Act(Allocation& allocation,
                           ClusterPlacer::Decision decision, Instant now) {
  // Only a node can say who holds its memory, and count the refusal.
  if (absl::IsDeadlineExceeded(decision.refusal) &&
      !std::exchange(allocation.has_timed_out, true))
    decision = placer_.LastOffer(allocation);
  allocation.is_waiting = decision.kind == ClusterPlacer::Decision::Kind::kWait;
  if (decision.kind == ClusterPlacer::Decision::Kind::kOffer) {
    Offer(allocation, decision, now);
  } else if (decision.kind == ClusterPlacer::Decision::Kind::kRefuse) {
    Refuse(allocation, std::move(decision.refusal), now);
  } else if (waits_ended_) {
    placer_.Withdraw(allocation);
    Finish(allocation,
           absl::CancelledError(
               "the client shut down while the request waited for memory"));
  }
}

void ClusterAllocator::Offer(Allocation& allocation,
                             const ClusterPlacer::Decision& decision,
                             Instant now) {
  std::map<int, NodeOffer> offers;
  for (size_t part = 0; part < decision.devices.size(); ++part) {
    const int node = placer_.ledger().node_of(decision.devices[part]);
    NodeOffer& offer = offers[node];
    offer.allocation = &allocation;
    // Only the node knows which of its GPUs are linked.
    offer.node_chooses = allocation.linked && !allocation.is_refused;
    offer.session = membership_.member(node).session;
    offer.members.push_back(part);
    offer.parts.push_back(part);
    offer.devices.push_back(decision.devices[part]);
  }
  if (allocation.spread == Spread::kOneDevice) {
    std::vector<size_t>& members = offers.begin()->second.members;
    members.resize(allocation.sizes.size());
    std::iota(members.begin(), members.end(), 0);
  }
  allocation.buffers.assign(allocation.sizes.size(), {});
  allocation.pending_offers = static_cast<int>(offers.size());
  for (auto& [node, offer] : offers) {
    for (const size_t member : offer.members) {
      const size_t part = allocation.spread == Spread::kOneDevice ? 0 : member;
      offer.charges.push_back(decision.is_booked
                                  ? placer_.Count(allocation,
                                                  allocation.sizes[member],
                                                  decision.devices[part])
                                  : internal::Charge());
    }
    Send(std::move(offer), decision.is_booked);
  }
  if (!allocation.deadline) return;
  allocation.expiry =
      std::max<Instant>(*allocation.deadline, now + kLeastReplyTime);
  expiries_.emplace(allocation.expiry, allocation.ticket);
}

void ClusterAllocator::Send(NodeOffer offer, bool is_booked) {
  const Allocation& allocation = *offer.allocation;
  const ClusterLedger::Node& node =
      placer_.ledger().nodes()[offer.session->node];
  wire::Allocate request = {
      .id = std::exchange(next_id_, next_id_ + offer.members.size()),
      .spread = allocation.spread,
      .alignment = allocation.alignment,
      .kind = allocation.kind,
      .min_free_bytes = allocation.min_free_bytes,
      .priority = allocation.priority,
      .tenant = std::string(allocation.tenant_name()),
      .label = allocation.label,
      .has_waited = allocation.has_waited || allocation.has_timed_out,
      .will_retry = allocation.deadline && !allocation.has_timed_out,
      .was_counted = allocation.counted_by.contains(offer.session->node),
      .is_refused = allocation.is_refused};
  if (const RemoteBlock* old = allocation.replaces;
      old != nullptr && &old->session() == offer.session.get())
    request.replaces = old->id();
  for (const size_t member : offer.members) {
    request.sizes.push_back(allocation.sizes[member]);
  }
  for (size_t i = 0; i < offer.parts.size(); ++i) {
    const int device = offer.devices[i] - node.first;
    request.devices.push_back(device);
    if (is_booked) {
      request.bookings.push_back({device, allocation.parts[offer.parts[i]]});
    }
  }
  if (offer.node_chooses) request.devices = AllowedDevices(offer);
  const Id id = request.id;
  network_.Send(offer.session->peer, {std::move(request)});
  offers_.emplace(id, std::move(offer));
}

std::vector<int32_t> ClusterAllocator::AllowedDevices(
    const NodeOffer& offer) const {
  const Allocation& allocation = *offer.allocation;
  const ClusterLedger::Node& node =
      placer_.ledger().nodes()[offer.session->node];
  std::vector<int32_t> devices;
  for (int device = node.first; device < node.end; ++device) {
    // The placer has checked the devices that it picked, and deducted the parts
    // from their free memory. Checking again would count the parts twice.
    const bool leaves_waiters_room =
        std::ranges::count(offer.devices, device) > 0 ||
        placer_.backfill().Admits(allocation, allocation.largest_part(),
                                  device);
    if (leaves_waiters_room &&
        placer_.matcher().Passes(allocation, 0, device,
                                 ClusterMatcher::Test::kSuits)) {
      devices.push_back(device - node.first);
    }
  }
  return devices;
}

void ClusterAllocator::OnOfferEnded(Allocation& allocation) {
  if (!allocation.answer) {
    std::ranges::fill(allocation.buffers, internal::View());
    if (--allocation.pending_offers == 0)
      allocations_.extract(allocation.ticket);
    return;
  }
  if (--allocation.pending_offers > 0) return;
  expiries_.erase({allocation.expiry, allocation.ticket});
  std::vector<internal::View> buffers = std::move(allocation.buffers);
  const auto is_live = [](const internal::View& buffer) {
    return buffer.ok() && RemoteBlock::Of(buffer)->session().loss.ok();
  };
  if (std::ranges::all_of(buffers, is_live)) {
    return Finish(allocation, std::move(buffers));
  }
  buffers.clear();
  if (!allocation.failure.ok()) return Finish(allocation, allocation.failure);
  Retry(allocation.ticket);
}

void ClusterAllocator::Expire(Allocation& allocation) {
  std::ranges::fill(allocation.buffers, internal::View());
  allocation.failure.Update(
      absl::DeadlineExceededError("the wait ended before a node had answered"));
  std::exchange(allocation.answer, nullptr)(allocation.failure);
}

// A buffer that the caller dropped before the request must count as free, even
// if a copy still held it. So if a buffer was freed during the attempt, or is
// about to be, the allocation is tried once more instead of being refused.
void ClusterAllocator::Refuse(Allocation& allocation, absl::Status why,
                              Instant now) {
  if (ReasonOf(why) == Reason::kNeverFits) {
    const bool is_certain = membership_.HasSeenAll() &&
                            !placer_.matcher().MayHaveMissedASplit(allocation);
    return Finish(allocation, is_certain ? why : AsTemporary(why));
  }
  if (!absl::IsResourceExhausted(why) || allocation.is_last_try) {
    return ReportRefusal(allocation, std::move(why), now);
  }
  // If no node was asked, always retry: an earlier free may still be queued.
  if (!allocation.refusals.empty() &&
      allocation.releases_at_start == releases() &&
      !FindCopyOfDroppedBuffer(allocation)) {
    return Finish(allocation, std::move(why));
  }
  allocation.is_last_try = true;
  allocation.refusals.clear();
  RetryAfterDroppedBuffers(allocation.ticket);
}

void ClusterAllocator::ReportRefusal(Allocation& allocation, absl::Status why,
                                     Instant now) {
  std::optional<int> device;
  if (allocation.refusals.empty() &&
      (absl::IsResourceExhausted(why) || absl::IsDeadlineExceeded(why)))
    device = placer_.FullestDeviceFor(allocation);
  if (!device) return Finish(allocation, std::move(why));
  allocation.is_refused = true;
  allocation.failure = std::move(why);
  Offer(allocation, {.devices = {*device}}, now);
}

std::optional<Ticket> ClusterAllocator::FindCopyOfDroppedBuffer(
    const Allocation& allocation) const {
  const ClusterMatcher& matcher = placer_.matcher();
  const uint64_t least = std::ranges::min(allocation.parts);
  return copy_scheduler_.FindCopyOfDroppedBuffer(
      allocation.ticket, [&](int device) {
        return matcher.Passes(allocation, least, device,
                              ClusterMatcher::Test::kCouldServe);
      });
}

void ClusterAllocator::RetryAfterDroppedBuffers(Ticket ticket) {
  const auto entry = allocations_.find(ticket);
  if (entry == allocations_.end()) return;
  const std::optional<Ticket> copy = FindCopyOfDroppedBuffer(entry->second);
  if (!copy) return Retry(ticket);
  copy_scheduler_.After(*copy,
                        [this, ticket] { RetryAfterDroppedBuffers(ticket); });
}

void ClusterAllocator::Retry(Ticket ticket) {
  network_.tasks()->Post([this, ticket] {
    const auto entry = allocations_.find(ticket);
    if (entry != allocations_.end()) Place(entry->second, Clock::now());
  });
}

void ClusterAllocator::Finish(
    Allocation& allocation,
    absl::StatusOr<std::vector<internal::View>> result) {
  allocations_.extract(allocation.ticket).mapped().answer(std::move(result));
}

void ClusterAllocator::PlaceWaitersAgain() {
  std::vector<PlacementClaim*> waiters;
  while (PlacementClaim* claim = placer_.TakeFirst()) waiters.push_back(claim);
  const Instant now = Clock::now();
  for (PlacementClaim* claim : waiters)
    Place(static_cast<Allocation&>(*claim), now);
}

}  // namespace berth::cluster
