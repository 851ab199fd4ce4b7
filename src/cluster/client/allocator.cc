#include "cluster/client/allocator.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "core/clock.h"

namespace berth::cluster {

using internal::Clock;

namespace {

absl::Status ForNow(const absl::Status& refusal) {
  if (ReasonOf(refusal) != Reason::kNeverFits) return refusal;
  return absl::ResourceExhaustedError(refusal.message());
}

}  // namespace

void Allocator::Start(Ticket ticket, AllocationOrder order) {
  const Instant now = Clock::now();
  // Those that wait go first.
  Advance(now);
  Place(allocations_
            .emplace(ticket, Allocation{std::move(order), ticket, releases()})
            .first->second,
        now);
}

void Allocator::Cancel(Ticket ticket) {
  const auto entry = allocations_.find(ticket);
  if (entry == allocations_.end()) return;
  Allocation& allocation = entry->second;
  allocation.failure.Update(
      absl::CancelledError("the allocation was cancelled"));
  if (allocation.is_waiting) placer_.Withdraw(allocation);
  if (allocation.shares_out == 0) Finish(allocation, allocation.failure);
}

void Allocator::EndWaits() {
  waits_ended_ = true;
  PlaceWaitersAfresh();
}

void Allocator::Free(RemoteBlock::Buffer buffer) {
  if (!buffer.link->loss.ok()) return;
  ++frees_;
  network_.Send(buffer.link->peer, {wire::Free{buffer.id}});
  placer_.Credit(buffer.device, buffer.bytes);
}

bool Allocator::OnGranted(PeerId peer, const wire::Granted& granted) {
  const auto entry = shares_.find(granted.id);
  // One that was meant for the session before.
  if (entry == shares_.end() || entry->second.link->peer != peer) return true;
  const ClusterLedger::Node& node =
      placer_.ledger().nodes()[entry->second.link->node];
  const auto is_there = [&](int device) {
    return device >= 0 && device < node.end - node.first;
  };
  if (granted.status.ok() &&
      (granted.devices.size() != entry->second.members.size() ||
       !std::ranges::all_of(granted.devices, is_there))) {
    return false;
  }

  Share share = std::move(shares_.extract(entry).mapped());
  Allocation& allocation = *share.allocation;
  // One of those devices was full, which says nothing of the others.
  if (absl::IsResourceExhausted(granted.status) && share.parts.size() > 1 &&
      allocation.failure.ok() && !std::exchange(share.is_open, true)) {
    Send(std::move(share), /*is_booked=*/false);
    return true;
  }
  if (granted.status.ok()) {
    for (size_t i = 0; i < share.members.size(); ++i) {
      const size_t member = share.members[i];
      const uint64_t bytes = allocation.sizes[member];
      const int device = node.first + granted.devices[i];
      if (share.is_open && device != share.devices[i]) {
        share.charges[i] = placer_.Count(allocation, bytes, device);
      }
      allocation.buffers[member] =
          RemoteBlock::Make({share.link, granted.id + i, device, bytes,
                             std::move(share.charges[i])},
                            *this, network_.tasks());
    }
  } else if (absl::IsInvalidArgument(granted.status)) {
    allocation.failure.Update(granted.status);
  } else if (ReasonOf(granted.status) == Reason::kNeverFits &&
             share.parts.size() > 1 && !allocation.on_one_node) {
    // The node might take a smaller share.
    ClusterPlacer::NoteLimit(
        allocation, {share.link->node, share.parts.size() - 1, granted.status});
  } else {
    for (size_t i = 0; i < share.parts.size(); ++i) {
      ClusterPlacer::NoteRefusal(
          allocation,
          {share.devices[i], allocation.parts[share.parts[i]], granted.status});
    }
  }
  OnShareBack(allocation);
  return true;
}

void Allocator::OnLost(const Link& link) {
  for (auto& [ticket, allocation] : allocations_) {
    placer_.ForgetRefusals(allocation, link.node);
  }
  std::vector<Allocation*> orphans;
  for (auto entry = shares_.begin(); entry != shares_.end();) {
    const auto share = entry++;
    if (share->second.link.get() != &link) continue;
    orphans.push_back(share->second.allocation);
    shares_.erase(share);
  }
  std::ranges::sort(orphans, {}, &Allocation::ticket);
  for (Allocation* allocation : orphans) OnShareBack(*allocation);
  // Some may now be waiting for nothing.
  PlaceWaitersAfresh();
}

Instant Allocator::Advance(Instant now) {
  while (PlacementClaim* claim = placer_.TakeExpired(now)) {
    Finish(static_cast<Allocation&>(*claim), placer_.TimedOut(*claim));
  }
  while (PlacementClaim* claim = placer_.TakeServable(now)) {
    Place(static_cast<Allocation&>(*claim), now);
  }
  return placer_.next_alarm();
}

void Allocator::Place(Allocation& allocation, Instant now) {
  ClusterPlacer::Decision decision = placer_.Place(allocation, now);
  allocation.is_waiting = decision.kind == ClusterPlacer::Decision::Kind::kWait;
  if (decision.kind == ClusterPlacer::Decision::Kind::kOffer) {
    Offer(allocation, decision);
  } else if (decision.kind == ClusterPlacer::Decision::Kind::kRefuse) {
    Refuse(allocation, std::move(decision.refusal));
  } else if (waits_ended_) {
    placer_.Withdraw(allocation);
    Finish(allocation,
           absl::CancelledError(
               "the client shut down while the request waited for memory"));
  }
}

void Allocator::Offer(Allocation& allocation,
                      const ClusterPlacer::Decision& decision) {
  std::map<int, Share> shares;
  for (size_t part = 0; part < decision.devices.size(); ++part) {
    const int node = placer_.ledger().node_of(decision.devices[part]);
    Share& share = shares[node];
    share.allocation = &allocation;
    // Only the node knows its links.
    share.is_open = allocation.linked;
    share.link = membership_.member(node).link;
    share.members.push_back(part);
    share.parts.push_back(part);
    share.devices.push_back(decision.devices[part]);
  }
  if (allocation.spread == Spread::kOneDevice) {
    std::vector<size_t>& members = shares.begin()->second.members;
    members.resize(allocation.sizes.size());
    std::iota(members.begin(), members.end(), 0);
  }
  allocation.buffers.assign(allocation.sizes.size(), {});
  allocation.shares_out = static_cast<int>(shares.size());
  for (auto& [node, share] : shares) {
    for (const size_t member : share.members) {
      const size_t part = allocation.spread == Spread::kOneDevice ? 0 : member;
      share.charges.push_back(decision.is_booked
                                  ? placer_.Count(allocation,
                                                  allocation.sizes[member],
                                                  decision.devices[part])
                                  : internal::Charge());
    }
    Send(std::move(share), decision.is_booked);
  }
}

void Allocator::Send(Share share, bool is_booked) {
  const Allocation& allocation = *share.allocation;
  const ClusterLedger::Node& node = placer_.ledger().nodes()[share.link->node];
  wire::Allocate request = {
      .id = std::exchange(next_id_, next_id_ + share.members.size()),
      .spread = allocation.spread,
      .alignment = allocation.alignment,
      .kind = allocation.kind,
      .min_free_bytes = allocation.min_free_bytes,
      .priority = allocation.priority,
      .tenant = allocation.tenant ? allocation.tenant->name : "",
      .label = allocation.label};
  for (const size_t member : share.members) {
    request.sizes.push_back(allocation.sizes[member]);
  }
  for (size_t i = 0; i < share.parts.size(); ++i) {
    const int device = share.devices[i] - node.first;
    request.devices.push_back(device);
    if (is_booked) {
      request.bookings.push_back({device, allocation.parts[share.parts[i]]});
    }
  }
  if (share.is_open) request.devices = DevicesOpenTo(share);
  const Id id = request.id;
  network_.Send(share.link->peer, {std::move(request)});
  shares_.emplace(id, std::move(share));
}

std::vector<int32_t> Allocator::DevicesOpenTo(const Share& share) const {
  const Allocation& allocation = *share.allocation;
  const ClusterLedger::Node& node = placer_.ledger().nodes()[share.link->node];
  std::vector<int32_t> devices;
  for (int device = node.first; device < node.end; ++device) {
    // The offered devices count their parts already, and admitted them.
    const bool leaves_waiters_room =
        std::ranges::count(share.devices, device) > 0 ||
        placer_.kept_room().Admits(allocation, allocation.largest_part(),
                                   device);
    if (leaves_waiters_room &&
        placer_.matcher().Passes(allocation, 0, device,
                                 ClusterMatcher::Test::kSuits)) {
      devices.push_back(device - node.first);
    }
  }
  return devices;
}

void Allocator::OnShareBack(Allocation& allocation) {
  if (--allocation.shares_out > 0) return;
  std::vector<internal::View> buffers = std::move(allocation.buffers);
  const auto is_live = [](const internal::View& buffer) {
    return buffer.ok() && RemoteBlock::Of(buffer)->link().loss.ok();
  };
  if (std::ranges::all_of(buffers, is_live)) {
    return Finish(allocation, std::move(buffers));
  }
  buffers.clear();
  if (!allocation.failure.ok()) return Finish(allocation, allocation.failure);
  Retry(allocation.ticket);
}

// Freed is free. A buffer that was dropped before the request, and that a copy
// still held, may have left since it was refused, or be about to.
void Allocator::Refuse(Allocation& allocation, absl::Status why) {
  if (ReasonOf(why) == Reason::kNeverFits) {
    const bool is_certain = membership_.HasSeenAll() &&
                            !placer_.matcher().MayHaveMissedASplit(allocation);
    return Finish(allocation, is_certain ? why : ForNow(why));
  }
  if (!absl::IsResourceExhausted(why) || allocation.is_last_try) {
    return Finish(allocation, std::move(why));
  }
  // If no node was asked, a free that was posted before may not have run yet.
  if (!allocation.refusals.empty() &&
      allocation.releases_at_start == releases() && !FindLeaver(allocation)) {
    return Finish(allocation, std::move(why));
  }
  allocation.is_last_try = true;
  allocation.refusals.clear();
  RetryAfterLeavers(allocation.ticket);
}

std::optional<Ticket> Allocator::FindLeaver(
    const Allocation& allocation) const {
  const ClusterMatcher& matcher = placer_.matcher();
  const uint64_t least = std::ranges::min(allocation.parts);
  return copy_scheduler_.FindLeaver(allocation.ticket, [&](int device) {
    return matcher.Passes(allocation, least, device,
                          ClusterMatcher::Test::kCouldServe);
  });
}

void Allocator::RetryAfterLeavers(Ticket ticket) {
  const auto entry = allocations_.find(ticket);
  if (entry == allocations_.end()) return;
  const std::optional<Ticket> copy = FindLeaver(entry->second);
  if (!copy) return Retry(ticket);
  copy_scheduler_.After(*copy, [this, ticket] { RetryAfterLeavers(ticket); });
}

void Allocator::Retry(Ticket ticket) {
  network_.tasks()->Post([this, ticket] {
    const auto entry = allocations_.find(ticket);
    if (entry != allocations_.end()) Place(entry->second, Clock::now());
  });
}

void Allocator::Finish(Allocation& allocation,
                       absl::StatusOr<std::vector<internal::View>> result) {
  allocations_.extract(allocation.ticket).mapped().answer(std::move(result));
}

void Allocator::PlaceWaitersAfresh() {
  std::vector<PlacementClaim*> waiters;
  while (PlacementClaim* claim = placer_.TakeFirst()) waiters.push_back(claim);
  const Instant now = Clock::now();
  for (PlacementClaim* claim : waiters)
    Place(static_cast<Allocation&>(*claim), now);
}

}  // namespace berth::cluster
