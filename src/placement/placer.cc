#include "placement/placer.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/errors.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

using Test = Matcher::Test;

Placer::Decision Refuse(absl::Status why) {
  return {.kind = Placer::Decision::Kind::kRefuse, .refusal = std::move(why)};
}

}  // namespace

Placer::Placer(Setup setup)
    : policy_(std::move(setup.policy)),
      count_own_placements_(setup.count_own_placements),
      explain_refusals_(setup.explain_refusals),
      ledger_(static_cast<int>(setup.topologies.size())),
      matcher_(std::move(setup.topologies), ledger_, backfill_) {}

void Placer::Update(int device, const LoadSnapshot& snapshot) {
  if (ledger_.Update(device, snapshot)) may_serve_ = true;
}

void Placer::ForgetRefusals() {
  ledger_.ForgetRefusals();
  ++retry_round_;
  may_serve_ = true;
}

Placer::Decision Placer::Place(PlacementClaim& claim, Instant now) {
  if (claim.number == 0) {
    claim.number = ++last_number_;
    absl::Status observed = CallPolicy([&] {
      for (const uint64_t part : claim.parts)
        policy_->Observe(RequestFor(claim, part));
      return absl::OkStatus();
    });
    if (!observed.ok()) return Refuse(std::move(observed));
  }
  if (has_waiters()) UpdateBackfill();
  absl::StatusOr<Matcher::Devices> devices = MatchWithRoom(claim);
  if (!devices.ok()) return Refuse(devices.status());
  if (!devices->empty()) return MakeOffers(claim, *devices, /*fits=*/true);
  // The load estimates may be stale, so try devices that look full too.
  if (!claim.has_waited) {
    devices = matcher_.Match(claim, Test::kWorthAsking, nullptr);
    if (!devices->empty()) return MakeOffers(claim, *devices, /*fits=*/false);
  }
  if (!claim.deadline || !CouldServe(claim)) {
    return Refuse(Refusal(claim));
  }
  if (*claim.deadline <= now) return Refuse(TimedOut(claim));
  claim.has_waited = true;
  // A device that refused may have gained room since, so rescan the waiters.
  may_serve_ = may_serve_ || !claim.refusals.empty();
  claim.refusals.clear();
  waiting_.Add(claim);
  NoteQueueChange(claim);
  return {Decision::Kind::kWait};
}

void Placer::NoteRefusal(PlacementClaim& claim, size_t part, int device,
                         absl::Status why, uint64_t room_version) {
  ledger_.NoteRefusal(device, claim.NeedFor(claim.parts[part]), room_version);
  claim.refusals.push_back({device, claim.parts[part], std::move(why)});
}

PlacementClaim* Placer::TakeServable() {
  if (!has_waiters()) return nullptr;
  UpdateBackfill();
  if (!may_serve_) return nullptr;
  const uint64_t most_free = ledger_.MostRoomBySpilling();
  const auto is_servable = [&](const PlacementClaim& claim) {
    const uint64_t part = claim.parts.front();
    return (part <= most_free || part == kWholeDevice) &&
           claim.retry_round <= retry_round_ &&
           matcher_.CanMatch(claim, Test::kFitsBySpilling);
  };
  for (const auto& [rank, bucket] : waiting_.buckets()) {
    if (is_servable(bucket->first())) return Take(&bucket->first());
    if (&bucket->smallest() != &bucket->first() &&
        is_servable(bucket->smallest())) {
      return Take(&bucket->smallest());
    }
  }
  may_serve_ = false;
  return nullptr;
}

PlacementClaim* Placer::TakeExpired(Instant now) {
  return has_waiters() && next_deadline() <= now
             ? Take(&waiting_.soonest_deadline())
             : nullptr;
}

PlacementClaim* Placer::TakeFirst() {
  return waiting_.empty() ? nullptr : Take(&waiting_.first());
}

void Placer::Withdraw(PlacementClaim& claim) { Take(&claim); }

Instant Placer::next_deadline() const {
  return waiting_.empty() ? kNever : *waiting_.soonest_deadline().deadline;
}

bool Placer::LacksOnlyRoom(const PlacementClaim& claim) {
  return (!claim.has_quota() ||
          backfill_.QuotaNeededBy(claim) <= backfill_.QuotaLeftFor(claim)) &&
         CouldServe(claim);
}

Pressure Placer::PressureOf(const PlacementClaim& claim) const {
  Pressure pressure{claim.total_bytes(), DeviceSet::None(),
                    claim.tenant ? claim.tenant->name : "",
                    matcher_.Explain(claim)};
  const uint64_t least =
      *std::min_element(claim.parts.begin(), claim.parts.end());
  for (int device = 0; device < ledger_.size(); ++device) {
    if (matcher_.Passes(claim, least, device, Test::kCouldServe))
      pressure.devices.Add(device);
  }
  return pressure;
}

absl::Status Placer::TimedOut(const PlacementClaim& claim) const {
  return absl::DeadlineExceededError(
      explain_refusals_
          ? absl::StrCat("the wait ended with ", matcher_.Explain(claim))
          : "");
}

absl::StatusOr<int> Placer::Choose(PlacementClaim& claim) {
  claim.number = last_number_ + 1;
  if (has_waiters()) UpdateBackfill();
  BERTH_ASSIGN_OR_RETURN(const Matcher::Devices devices, MatchWithRoom(claim));
  if (devices.empty()) return Refusal(claim);
  return devices.front();
}

absl::StatusOr<Explanation> Placer::Explain(PlacementClaim& claim) {
  claim.number = last_number_ + 1;
  if (has_waiters()) UpdateBackfill();
  return CallPolicy([&]() -> absl::StatusOr<Explanation> {
    const uint64_t bytes = claim.parts.front();
    Explanation verdicts;
    for (int device = 0; device < ledger_.size(); ++device) {
      Verdict verdict{.device = device,
                      .why_not = matcher_.WhyNot(claim, bytes, device)};
      if (verdict.why_not.empty()) {
        verdict.score = policy_->Score(RequestFor(claim, bytes),
                                       {device, &ledger_.load(device)});
      }
      verdicts.push_back(std::move(verdict));
    }
    return verdicts;
  });
}

absl::StatusOr<Matcher::Devices> Placer::MatchWithRoom(
    const PlacementClaim& claim) {
  absl::StatusOr<Matcher::Devices> devices =
      matcher_.Match(claim, Test::kFits, policy_.get());
  if (devices.ok() && devices->empty())
    devices = matcher_.Match(claim, Test::kFitsBySpilling, nullptr);
  return devices;
}

Placer::Decision Placer::MakeOffers(const PlacementClaim& claim,
                                    const Matcher::Devices& devices,
                                    bool fits) {
  Decision decision{Decision::Kind::kOffer};
  for (size_t i = 0; i < devices.size(); ++i) {
    const int device = devices[i];
    const uint64_t bytes = matcher_.SizeOn(claim.parts[i], device);
    const uint64_t booked = fits && count_own_placements_ ? bytes : 0;
    ledger_.Book(device, booked);
    Offer& offer = decision.offers.emplace_back();
    offer.device = device;
    offer.booked_bytes = booked;
    if (has_waiters())
      offer.counters = backfill_.CountersFor(claim, device, fits);
  }
  return decision;
}

void Placer::UpdateBackfill() {
  if (!tenant_changes_->empty()) {
    for (const std::string& name : tenant_changes_->Take())
      UpdateTenantBackfill(name);
  }
  do {
    if (std::exchange(may_assign_, false)) AssignDevices();
    // KeepWatchedDevice sets a fallback device aside for a waiting request.
    // That may displace a request further back in the queue, so assign devices
    // again.
    may_assign_ = backfill_.KeepWatchedDevice();
    may_serve_ = may_serve_ || may_assign_;
  } while (may_assign_);
}

void Placer::UpdateTenantBackfill(const std::string& name) {
  const std::vector<WaitQueue::Bucket*> buckets = waiting_.BucketsOf(name);
  if (buckets.empty()) return;
  Tenant& tenant = *buckets.front()->first().tenant;
  // Subscribe before reading the tenant's usage, so that no change is missed.
  tenant.ReportNextChange(tenant_changes_);
  const PlacementClaim* first = nullptr;
  for (const WaitQueue::Bucket* bucket : buckets) {
    const PlacementClaim& waiter = bucket->first();
    if (waiter.allowance == nullptr &&
        (first == nullptr || waiter.rank() < first->rank())) {
      first = &waiter;
    }
  }
  if (first != nullptr) backfill_.KeepQuota(*first);
  for (WaitQueue::Bucket* bucket : buckets) {
    waiting_.SetAside(*bucket, backfill_.WaitsForQuota(bucket->first()) &&
                                   backfill_.WaitsForQuota(bucket->smallest()));
  }
  backfill_.ReleaseUnusable(tenant);
  may_assign_ = true;
  may_serve_ = true;
}

// For the first request in each bucket, sets aside the emptiest devices that no
// earlier request has, and marks the other usable devices as fallbacks.
void Placer::AssignDevices() {
  for (const auto& [rank, bucket] : waiting_.buckets()) {
    const PlacementClaim& waiter = bucket->first();
    if (backfill_.WaitsForQuota(waiter)) continue;
    DeviceSet open = DeviceSet::None();
    bool all_are_kept = true;
    for (int device = 0; device < ledger_.size(); ++device) {
      if (backfill_.IsKeptForEarlier(waiter, device)) continue;
      all_are_kept = false;
      if (waiter.devices.contains(device)) open.Add(device);
    }
    if (all_are_kept) return;
    if (open == DeviceSet::None()) continue;
    if (backfill_.DevicesKeptFor(waiter) < waiter.parts.size()) {
      PlacementClaim narrowed = waiter;
      narrowed.devices = open;
      const Matcher::Devices devices =
          *matcher_.Match(narrowed, Test::kCouldServe, nullptr);
      if (devices.empty()) continue;
      backfill_.Keep(waiter, devices);
    }
    const uint64_t largest = waiter.largest_part();
    for (int device = 0; device < ledger_.size(); ++device) {
      if (matcher_.Passes(waiter, largest, device, Test::kCouldServe))
        backfill_.Watch(waiter, device);
    }
  }
}

void Placer::NoteQueueChange(const PlacementClaim& claim) {
  may_assign_ = true;
  if (claim.has_quota()) UpdateTenantBackfill(claim.tenant->name);
}

// ResourceExhausted, unless the suitable devices failed for another reason.
absl::Status Placer::Refusal(const PlacementClaim& claim) {
  const bool suits = matcher_.CanMatch(claim, Test::kSuits);
  if (suits && !CouldServe(claim)) {
    const uint64_t least =
        *std::min_element(claim.parts.begin(), claim.parts.end());
    for (const PlacementClaim::Refusal& refusal : claim.refusals) {
      if (!absl::IsResourceExhausted(refusal.why)) return refusal.why;
    }
    for (int device = 0; device < ledger_.size(); ++device) {
      if (!ledger_.failure(device).ok() &&
          matcher_.Passes(claim, least, device, Test::kSuits)) {
        return ledger_.failure(device);
      }
    }
  }
  const std::string why = explain_refusals_ ? matcher_.Explain(claim) : "";
  return suits ? absl::ResourceExhaustedError(why) : NeverFits(why);
}

// Dequeues `claim`. Requests that were queued behind it may now fit.
PlacementClaim* Placer::Take(PlacementClaim* claim) {
  waiting_.Remove(*claim);
  backfill_.Release(*claim);
  NoteQueueChange(*claim);
  may_serve_ = true;
  return claim;
}

}  // namespace berth::internal
