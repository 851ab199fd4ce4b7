#include "cluster/placer.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "core/errors.h"
#include "placement/matcher.h"

namespace berth::cluster {
namespace {

using internal::Instant;
using Kind = Placer::Decision::Kind;
using Test = Finder::Test;

// Long enough for the report that explains a refusal to arrive. Without a rest,
// a device that looks free and is not would be asked as fast as it can answer.
constexpr auto kRest = 2 * kReportPeriod;

Placer::Decision Refuse(absl::Status why) {
  return {.kind = Kind::kRefuse, .refusal = std::move(why)};
}

void ForgetLimit(Claim& claim, int node) {
  std::erase_if(claim.share_limits, [&](const Claim::ShareLimit& limit) {
    return limit.node == node;
  });
}

}  // namespace

Placer::Placer(std::shared_ptr<Policy> policy, bool explain)
    : policy_(std::move(policy)), explain_(explain) {}

void Placer::Seat(int node, std::string name,
                  std::span<const DeviceProperties> devices,
                  std::span<const Reading> readings) {
  atlas_.Seat(node, std::move(name), devices, readings);
  ForgetKeptRoom();
}

void Placer::Unseat(int node, absl::Status why) {
  atlas_.Unseat(node, std::move(why));
  ForgetKeptRoom();
}

void Placer::Update(int node, std::span<const Reading> readings) {
  int device = atlas_.nodes()[node].first;
  for (const Reading& reading : readings) {
    if (atlas_.Update(device, reading)) NoteRoom(device);
    kept_room_.NoteLoad(device++);
  }
}

void Placer::Credit(int device, uint64_t bytes) {
  atlas_.Credit(device, bytes);
  kept_room_.NoteLoad(device);
  NoteRoom(device);
}

Placer::Decision Placer::Place(Claim& claim, Instant now) {
  if (claim.number == 0) {
    claim.number = ++last_number_;
    for (const uint64_t part : claim.parts) {
      absl::Status observed = internal::CallPolicy([&] {
        policy_->Observe(internal::RequestFor(claim, part));
        return absl::OkStatus();
      });
      if (!observed.ok()) return Refuse(std::move(observed));
    }
  }
  AssignDevices();
  const bool is_late = claim.deadline && *claim.deadline <= now;
  // Those for good rule their devices out, and so end by themselves. But with
  // thousands of devices that would be long after a deadline.
  const auto counts = [&](const Claim::Refusal& refusal) {
    return is_late || !IsForGood(refusal);
  };
  const size_t refusals =
      std::ranges::count_if(claim.refusals, counts) / claim.parts.size();
  if (refusals < kMostRefusals) {
    absl::StatusOr<Finder::Devices> devices =
        finder_.Find(claim, Test::kFits, policy_.get());
    if (!devices.ok()) return Refuse(devices.status());
    for (size_t i = 0; i < devices->size(); ++i) {
      atlas_.Book((*devices)[i], claim.parts[i]);
      kept_room_.NoteLoad((*devices)[i]);
    }
    if (!devices->empty()) return {Kind::kOffer, *std::move(devices), true};
  }
  const bool will_see_reports = claim.deadline && *claim.deadline > now + kRest;
  if (!will_see_reports && !claim.has_waited && refusals < kMostLongShots) {
    Finder::Devices devices = *finder_.Find(claim, Test::kWorthAsking, nullptr);
    if (!devices.empty()) return {Kind::kOffer, std::move(devices), false};
  }

  if (!claim.deadline || !finder_.CanFind(claim, Test::kCouldServe)) {
    return Refuse(Refusal(claim));
  }
  return is_late ? Refuse(TimedOut(claim)) : Wait(claim, now);
}

// A service watches every device for its waiters. Here there can be thousands,
// so a device is watched only once a later claim goes there.
internal::Charge Placer::Count(const Claim& claim, uint64_t bytes, int device) {
  if (waiting_.empty()) return {};
  internal::Earmarks& earmarks = kept_room_.Open();
  const Claim* const waiter = FirstWaiterFor(device, claim);
  if (waiter != nullptr) earmarks.Watch(*waiter, device);
  internal::Charge charge(/*tenant=*/nullptr, bytes,
                          earmarks.TalliesFor(claim, device, /*booked=*/true));
  // One device is of no use to a group that the rest of its node cannot hold.
  if (waiter != nullptr &&
      (!waiter->on_one_node || finder_.HoldsAll(*waiter, atlas_.node_of(device),
                                                Test::kFitsButForLater)) &&
      earmarks.KeepMore(device)) {
    // That may have taken the device from a later waiter.
    may_assign_ = true;
    NoteRoom(device);
  }
  return charge;
}

void Placer::NoteRefusal(Claim& claim, Claim::Refusal refusal) {
  const auto place = std::ranges::upper_bound(claim.refusals, refusal.device,
                                              {}, &Claim::Refusal::device);
  claim.refusals.insert(place, std::move(refusal));
}

void Placer::NoteLimit(Claim& claim, Claim::ShareLimit limit) {
  ForgetLimit(claim, limit.node);
  claim.share_limits.push_back(std::move(limit));
}

void Placer::ForgetRefusals(Claim& claim, int node) const {
  ForgetLimit(claim, node);
  std::erase_if(claim.refusals, [&](const Claim::Refusal& refusal) {
    return atlas_.node_of(refusal.device) == node;
  });
}

Claim* Placer::TakeServable(Instant now) {
  if (now >= next_round_) {
    ++round_;
    next_round_ = internal::kNever;
    may_assign_ = true;
    NoteRoomEverywhere();
  }
  Claim* claim = FindServable();
  if (claim != nullptr && AssignDevices()) claim = FindServable();
  if (claim != nullptr) return Take(*claim);
  gained_.clear();
  return nullptr;
}

Claim* Placer::TakeExpired(Instant now) {
  if (waiting_.empty()) return nullptr;
  internal::Claim& soonest = waiting_.soonest_deadline();
  return *soonest.deadline <= now ? Take(soonest) : nullptr;
}

Claim* Placer::TakeFirst() {
  if (waiting_.empty()) return nullptr;
  return Take(waiting_.lines().begin()->second->first());
}

Instant Placer::next_alarm() const {
  if (waiting_.empty()) return internal::kNever;
  return std::min(next_round_, *waiting_.soonest_deadline().deadline);
}

absl::Status Placer::TimedOut(const Claim& claim) const {
  return absl::DeadlineExceededError(
      explain_ ? "the wait ended with " + finder_.Explain(claim) : "");
}

Placer::Decision Placer::Wait(Claim& claim, Instant now) {
  claim.has_waited = true;
  if (std::erase_if(claim.refusals, std::not_fn(IsForGood)) != 0) {
    claim.rests_until = round_ + 1;
    next_round_ = std::min<Instant>(next_round_, now + kRest);
  }
  waiting_.Add(claim);
  may_assign_ = true;
  return {Kind::kWait};
}

// Want of room, unless no device got as far as that.
absl::Status Placer::Refusal(const Claim& claim) {
  const std::string why = explain_ ? finder_.Explain(claim) : "";
  if (!claim.refusals.empty() &&
      std::ranges::none_of(claim.refusals, absl::IsResourceExhausted,
                           &Claim::Refusal::why)) {
    return claim.refusals.front().why;
  }
  if (!finder_.CanFind(claim, Test::kSuits)) return internal::NeverFits(why);
  if (!finder_.CanFind(claim, Test::kCouldServe)) {
    return absl::UnavailableError(why);
  }
  return absl::ResourceExhaustedError(why);
}

// The first of each line gets the emptiest devices that no earlier one has.
bool Placer::AssignDevices() {
  if (waiting_.empty() || !std::exchange(may_assign_, false)) return false;
  internal::Earmarks& earmarks = kept_room_.Open();
  for (const auto& [rank, line] : waiting_.lines()) {
    const Claim& waiter = line->first();
    // A device that seemed to have room has just refused one that rests,
    // perhaps for its tenant's quota. Keeping room would only hold up others.
    if (IsResting(waiter) ||
        earmarks.DevicesKeptFor(waiter) >= waiter.parts.size()) {
      continue;
    }
    const Finder::Devices devices =
        *finder_.Find(waiter, Test::kCouldBeKept, nullptr);
    if (!devices.empty()) earmarks.Keep(waiter, devices);
  }
  NoteRoomEverywhere();
  return true;
}

const Claim* Placer::FirstWaiterFor(int device, const Claim& claim) const {
  for (const auto& [rank, line] : waiting_.lines()) {
    if (rank > claim.rank()) break;
    const Claim& waiter = line->first();
    if (!IsResting(waiter) && finder_.Passes(waiter, waiter.largest_part(),
                                             device, Test::kCouldServe)) {
      return &waiter;
    }
  }
  return nullptr;
}

void Placer::ForgetKeptRoom() {
  kept_room_.Close();
  may_assign_ = true;
  if (!waiting_.empty()) NoteRoomEverywhere();
}

Claim* Placer::FindServable() {
  if (gained_.empty()) return nullptr;
  uint64_t most_free = 0;
  for (const int device : gained_) {
    most_free = std::max(most_free, atlas_.load(device).free_bytes);
  }
  for (const auto& [rank, line] : waiting_.lines()) {
    for (Claim* claim : {&line->first(), &line->smallest()}) {
      if (IsServable(*claim, most_free)) return claim;
    }
  }
  return nullptr;
}

bool Placer::IsServable(const Claim& claim, uint64_t most_free) {
  const uint64_t least = std::ranges::min(claim.parts);
  const auto has_room = [&](int device) {
    return finder_.Passes(claim, least, device, Test::kFits);
  };
  return least <= most_free && !IsResting(claim) &&
         std::ranges::any_of(gained_, has_room) &&
         (claim.parts.size() == 1 || finder_.CanFind(claim, Test::kFits));
}

Claim* Placer::Take(internal::Claim& claim) {
  waiting_.Remove(claim);
  if (waiting_.empty()) {
    kept_room_.Close();
    return &claim;
  }
  kept_room_.Release(claim);
  may_assign_ = true;
  // Whoever stood behind it, or was kept out for it, may now fit.
  NoteRoomEverywhere();
  return &claim;
}

void Placer::NoteRoom(int device) {
  if (!waiting_.empty()) gained_.push_back(device);
}

void Placer::NoteRoomEverywhere() {
  gained_.resize(atlas_.device_count());
  std::iota(gained_.begin(), gained_.end(), 0);
}

}  // namespace berth::cluster
