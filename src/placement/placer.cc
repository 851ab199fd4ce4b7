#include "placement/placer.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/size.h"

namespace berth::internal {
namespace {

const absl::Status* RefusalBy(const Claim& claim, int device) {
  for (const Claim::Refusal& refusal : claim.refusals) {
    if (refusal.device == device) return &refusal.why;
  }
  return nullptr;
}

bool Allows(const Claim& claim, int device) {
  return claim.only_device.value_or(device) == device;
}

}  // namespace

Placer::Placer(std::vector<std::string> names, std::unique_ptr<Policy> policy)
    : names_(std::move(names)),
      policy_(std::move(policy)),
      ledger_(static_cast<int>(names_.size())),
      waiting_(ledger_.size()) {}

Placer::Decision Placer::Place(Claim& claim, Instant now) {
  if (claim.number == 0) claim.number = ++last_number_;
  // Before the first no, even the devices that look full are asked.
  const bool fits = FindCandidates(claim, /*must_fit=*/true);
  if (fits ||
      (!claim.has_waited && FindCandidates(claim, /*must_fit=*/false))) {
    const int device =
        candidates_[fits ? policy_->Choose(claim.bytes, candidates_) : 0]
            .device;
    const uint64_t booked = fits ? claim.bytes : 0;
    ledger_.Book(device, booked);
    if (fits) CountPass(claim, device);
    return {Decision::Kind::kOffer, device, booked};
  }
  if (!claim.deadline || !IsWorthWaiting(claim)) {
    return {.kind = Decision::Kind::kRefuse, .refusal = Refusal(claim)};
  }
  if (*claim.deadline <= now) {
    return {.kind = Decision::Kind::kRefuse, .refusal = TimedOut(claim)};
  }
  claim.has_waited = true;
  claim.refusals.clear();
  waiting_.Add(claim);
  return {Decision::Kind::kWait};
}

void Placer::NoteRefusal(Claim& claim, int device, absl::Status why,
                         uint64_t room_version) {
  ledger_.NoteRefusal(device, claim.bytes, room_version);
  claim.refusals.push_back({device, std::move(why)});
}

// If the smallest of a kind does not fit, none of that kind does.
Claim* Placer::TakeServable() {
  if (waiting_.empty()) return nullptr;
  const auto is_servable = [this](const Claim* claim) {
    return claim != nullptr && FindCandidates(*claim, /*must_fit=*/true);
  };
  if (is_servable(waiting_.oldest())) return Take(waiting_.oldest());
  Claim* best = waiting_.smallest(std::nullopt);
  if (!is_servable(best)) best = nullptr;
  for (int device = 0; device < ledger_.size(); ++device) {
    Claim* const named = waiting_.smallest(device);
    if (is_servable(named) &&
        (best == nullptr || named->number < best->number)) {
      best = named;
    }
  }
  return Take(best);
}

Claim* Placer::TakeExpired(Instant now) {
  return next_deadline() <= now ? Take(waiting_.most_urgent()) : nullptr;
}

Claim* Placer::TakeOldest() { return Take(waiting_.oldest()); }

void Placer::Withdraw(Claim& claim) { Take(&claim); }

Instant Placer::next_deadline() const {
  return waiting_.empty() ? kNever : *waiting_.most_urgent()->deadline;
}

absl::Status Placer::TimedOut(const Claim& claim) const {
  return absl::DeadlineExceededError(
      absl::StrCat("the wait ended with ", Explain(claim)));
}

bool Placer::IsEligible(const Claim& claim, int device) const {
  const DeviceLoad& load = ledger_.load(device);
  return Allows(claim, device) && load.health == Health::kHealthy &&
         claim.bytes <= load.total_bytes;
}

bool Placer::IsKeptFrom(const Claim& claim, int device) const {
  return earmark_.device == device && claim.number > earmark_.claim &&
         claim.bytes != 0 && !waiting_.empty() &&
         waiting_.oldest()->number == earmark_.claim &&
         ledger_.load(device).free_bytes < earmark_.bytes + claim.bytes;
}

bool Placer::FindCandidates(const Claim& claim, bool must_fit) {
  candidates_.clear();
  const int end = claim.only_device ? *claim.only_device + 1 : ledger_.size();
  for (int device = claim.only_device.value_or(0); device < end; ++device) {
    if ((must_fit && !ledger_.Fits(device, claim.bytes)) ||
        !IsEligible(claim, device) || IsKeptFrom(claim, device) ||
        RefusalBy(claim, device) != nullptr) {
      continue;
    }
    candidates_.push_back({device, &ledger_.load(device)});
  }
  return !candidates_.empty();
}

void Placer::CountPass(const Claim& claim, int device) {
  const Claim* oldest = waiting_.oldest();
  if (oldest == nullptr || oldest->number > claim.number ||
      !IsEligible(*oldest, device)) {
    return;
  }
  if (earmark_.claim != oldest->number)
    earmark_ = {oldest->number, oldest->bytes};
  if (++earmark_.passes < kMostPasses) return;
  if (earmark_.device && IsEligible(*oldest, *earmark_.device)) return;
  for (int other = 0; other < ledger_.size(); ++other) {
    if (IsEligible(*oldest, other) &&
        ledger_.load(other).free_bytes > ledger_.load(device).free_bytes) {
      device = other;
    }
  }
  earmark_.device = device;
}

// Whether some device lacks only room.
bool Placer::IsWorthWaiting(const Claim& claim) const {
  for (int device = 0; device < ledger_.size(); ++device) {
    const absl::Status* why = RefusalBy(claim, device);
    if (IsEligible(claim, device) &&
        (why == nullptr || absl::IsResourceExhausted(*why))) {
      return true;
    }
  }
  return false;
}

std::string Placer::Explain(const Claim& claim) const {
  std::vector<std::string> reasons;
  for (int device = 0; device < ledger_.size(); ++device) {
    if (!Allows(claim, device)) continue;
    const DeviceLoad& load = ledger_.load(device);
    std::string why;
    if (const absl::Status* refusal = RefusalBy(claim, device)) {
      why = std::string{refusal->message()};
    } else if (load.health != Health::kHealthy) {
      why = std::string{ledger_.failure(device).message()};
    } else {
      why = absl::StrFormat("%d of %d bytes are free", load.free_bytes,
                            load.total_bytes);
      if (IsKeptFrom(claim, device)) {
        absl::StrAppendFormat(&why, ", and kept for an earlier request for %d",
                              earmark_.bytes);
      }
    }
    reasons.push_back(absl::StrCat(names_[device], ": ", why));
  }
  return absl::StrFormat("no room for %d bytes (%s). %s", claim.bytes,
                         FormatSize(claim.bytes), absl::StrJoin(reasons, "; "));
}

// Want of room, unless no device got as far as that.
absl::Status Placer::Refusal(const Claim& claim) const {
  if (!IsWorthWaiting(claim)) {
    if (!claim.refusals.empty()) return claim.refusals.front().why;
    for (int device = 0; device < ledger_.size(); ++device) {
      if (Allows(claim, device) && !ledger_.failure(device).ok()) {
        return ledger_.failure(device);
      }
    }
  }
  return absl::ResourceExhaustedError(Explain(claim));
}

Claim* Placer::Take(Claim* claim) {
  if (claim != nullptr) waiting_.Remove(*claim);
  return claim;
}

}  // namespace berth::internal
