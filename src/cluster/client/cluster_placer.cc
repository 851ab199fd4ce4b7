#include "cluster/client/cluster_placer.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "core/errors.h"
#include "placement/matcher.h"
#include "placement/policies/balanced.h"

namespace berth::cluster {
namespace {

using internal::Instant;
using Kind = ClusterPlacer::Decision::Kind;
using Test = ClusterMatcher::Test;

// How long a refused waiter backs off: long enough for a newer load report to
// arrive. Otherwise a full device that looks free would be asked in a loop.
constexpr auto kBackoff = 2 * kReportPeriod;

ClusterPlacer::Decision Refuse(absl::Status why) {
  return {.kind = Kind::kRefuse, .refusal = std::move(why)};
}

void ForgetLimit(PlacementClaim& claim, int node) {
  std::erase_if(claim.node_part_limits,
                [&](const PlacementClaim::NodePartLimit& limit) {
                  return limit.node == node;
                });
}

}  // namespace

ClusterPlacer::ClusterPlacer(std::shared_ptr<Policy> policy, bool explain,
                             uint64_t seed)
    : policy_(std::move(policy)), explain_(explain) {
  // The other policies are defined over all devices.
  if (dynamic_cast<const internal::Balanced*>(policy_.get()) != nullptr)
    matcher_.SampleDevices(seed);
}

void ClusterPlacer::AddNode(int node, std::string name,
                            std::span<const DeviceProperties> devices,
                            std::span<const ReportedLoad> readings) {
  ledger_.AddNode(node, std::move(name), devices, readings);
  ResetBackfill();
}

void ClusterPlacer::MarkLost(int node, absl::Status why) {
  ledger_.MarkLost(node, std::move(why));
  ResetBackfill();
}

void ClusterPlacer::Update(int node, std::span<const ReportedLoad> readings) {
  int device = ledger_.nodes()[node].first;
  for (const ReportedLoad& reading : readings) {
    if (ledger_.Update(device, reading)) NoteRoom(device);
    backfill_.NoteLoad(device++);
  }
}

void ClusterPlacer::Credit(int device, uint64_t bytes) {
  ledger_.Credit(device, bytes);
  backfill_.NoteLoad(device);
  NoteRoom(device);
}

ClusterPlacer::Decision ClusterPlacer::Place(PlacementClaim& claim,
                                             Instant now) {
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
  // A device that refuses permanently is not asked again, so its refusal counts
  // towards kMostRefusals only after the deadline, to cut a long search short.
  const auto counts = [&](const PlacementClaim::Refusal& refusal) {
    return is_late || !IsPermanent(refusal);
  };
  const size_t refusals =
      std::ranges::count_if(claim.refusals, counts) / claim.parts.size();
  if (refusals < kMostRefusals) {
    absl::StatusOr<ClusterMatcher::Devices> devices =
        matcher_.Find(claim, Test::kFits, policy_.get());
    if (!devices.ok()) return Refuse(devices.status());
    for (size_t i = 0; i < devices->size(); ++i) {
      ledger_.Book((*devices)[i], claim.parts[i]);
      backfill_.NoteLoad((*devices)[i]);
    }
    if (!devices->empty()) return {Kind::kOffer, *std::move(devices), true};
  }
  const bool will_see_reports =
      claim.deadline && *claim.deadline > now + kBackoff;
  if (!will_see_reports && !claim.has_waited &&
      refusals < kMostSpeculativeOffers) {
    ClusterMatcher::Devices devices =
        *matcher_.Find(claim, Test::kWorthAsking, nullptr);
    if (!devices.empty()) return {Kind::kOffer, std::move(devices), false};
  }

  if (!claim.deadline || !matcher_.CanFind(claim, Test::kCouldServe)) {
    return Refuse(Refusal(claim));
  }
  return is_late ? Refuse(TimedOut(claim)) : Wait(claim, now);
}

// Also makes `device` a fallback (see Backfill::Watch) for an earlier waiter. A
// service does so up front for all devices, but a cluster can have thousands.
internal::Charge ClusterPlacer::Count(const PlacementClaim& claim,
                                      uint64_t bytes, int device) {
  if (waiting_.empty()) return {};
  internal::Backfill& backfill = backfill_.Open();
  const PlacementClaim* const waiter = FirstWaiterFor(device, claim);
  if (waiter != nullptr) backfill.Watch(*waiter, device);
  internal::Charge charge(/*tenant=*/nullptr, bytes,
                          backfill.CountersFor(claim, device, /*booked=*/true));
  // Setting a device aside cannot help a group that the node could not hold.
  if (waiter != nullptr &&
      (!waiter->on_one_node ||
       matcher_.HoldsAll(*waiter, ledger_.node_of(device),
                         Test::kFitsButForLater)) &&
      backfill.KeepWatchedDevice(device)) {
    // Setting the device aside may have displaced a waiter further back.
    may_assign_ = true;
    NoteRoom(device);
  }
  return charge;
}

void ClusterPlacer::NoteRefusal(PlacementClaim& claim,
                                PlacementClaim::Refusal refusal) {
  const auto place = std::ranges::upper_bound(
      claim.refusals, refusal.device, {}, &PlacementClaim::Refusal::device);
  claim.refusals.insert(place, std::move(refusal));
}

void ClusterPlacer::NoteLimit(PlacementClaim& claim,
                              PlacementClaim::NodePartLimit limit) {
  ForgetLimit(claim, limit.node);
  claim.node_part_limits.push_back(std::move(limit));
}

void ClusterPlacer::ForgetRefusals(PlacementClaim& claim, int node) const {
  ForgetLimit(claim, node);
  std::erase_if(claim.refusals, [&](const PlacementClaim::Refusal& refusal) {
    return ledger_.node_of(refusal.device) == node;
  });
}

PlacementClaim* ClusterPlacer::TakeServable(Instant now) {
  if (now >= next_round_) {
    ++round_;
    next_round_ = internal::kNever;
    may_assign_ = true;
    NoteRoomEverywhere();
  }
  PlacementClaim* claim = FindServable();
  if (claim != nullptr && AssignDevices()) claim = FindServable();
  if (claim != nullptr) return Take(*claim);
  devices_with_room_.clear();
  return nullptr;
}

PlacementClaim* ClusterPlacer::TakeExpired(Instant now) {
  if (waiting_.empty()) return nullptr;
  internal::PlacementClaim& soonest = waiting_.soonest_deadline();
  return *soonest.deadline <= now ? Take(soonest) : nullptr;
}

PlacementClaim* ClusterPlacer::TakeFirst() {
  if (waiting_.empty()) return nullptr;
  return Take(waiting_.buckets().begin()->second->first());
}

Instant ClusterPlacer::next_alarm() const {
  if (waiting_.empty()) return internal::kNever;
  return std::min(next_round_, *waiting_.soonest_deadline().deadline);
}

ClusterPlacer::Decision ClusterPlacer::LastOffer(PlacementClaim& claim) {
  std::erase_if(claim.refusals, std::not_fn(IsPermanent));
  ClusterMatcher::Devices devices =
      *matcher_.Find(claim, Test::kWorthAsking, nullptr);
  if (devices.empty()) return Refuse(TimedOut(claim));
  return {Kind::kOffer, std::move(devices), false};
}

std::optional<int> ClusterPlacer::FullestDeviceFor(
    const PlacementClaim& claim) {
  const ClusterMatcher::Devices devices =
      *matcher_.Find(claim, Test::kCouldServe, nullptr);
  if (devices.empty()) return std::nullopt;
  return std::ranges::min(
      devices, {}, [&](int device) { return ledger_.load(device).free_bytes; });
}

absl::Status ClusterPlacer::TimedOut(const PlacementClaim& claim) const {
  return absl::DeadlineExceededError(
      explain_ ? "the wait ended with no room for " + matcher_.Explain(claim)
               : "");
}

ClusterPlacer::Decision ClusterPlacer::Wait(PlacementClaim& claim,
                                            Instant now) {
  claim.has_waited = true;
  if (std::erase_if(claim.refusals, std::not_fn(IsPermanent)) != 0) {
    claim.retry_round = round_ + 1;
    next_round_ = std::min<Instant>(next_round_, now + kBackoff);
  }
  waiting_.Add(claim);
  may_assign_ = true;
  return {Kind::kWait};
}

// The error for a claim that cannot be placed: ResourceExhausted, unless the
// devices were ruled out for some other reason than free memory.
absl::Status ClusterPlacer::Refusal(const PlacementClaim& claim) {
  const auto explained = [&](absl::string_view heading) {
    return explain_ ? absl::StrCat(heading, " ", matcher_.Explain(claim)) : "";
  };
  if (!claim.refusals.empty() &&
      std::ranges::none_of(claim.refusals, absl::IsResourceExhausted,
                           &PlacementClaim::Refusal::why)) {
    return claim.refusals.front().why;
  }
  if (!matcher_.CanFind(claim, Test::kSuits))
    return internal::NeverFits(explained("no room for"));
  if (matcher_.CanFind(claim, Test::kCouldServe))
    return absl::ResourceExhaustedError(explained("no room for"));
  return internal::Unavailable(ReasonForUnavailable(claim),
                               explained("no device is available for"));
}

Reason ClusterPlacer::ReasonForUnavailable(const PlacementClaim& claim) const {
  const uint64_t least = std::ranges::min(claim.parts);
  for (int device = 0; device < ledger_.device_count(); ++device) {
    if (!matcher_.Passes(claim, least, device, Test::kSuits)) continue;
    const Health health = ledger_.load(device).health;
    if (health == Health::kDraining) return Reason::kDraining;
    if (health == Health::kStalled) return Reason::kStalled;
  }
  return Reason::kNone;
}

// Sets aside, for the first waiter in each WaitQueue bucket, the emptiest
// devices that no earlier waiter has.
bool ClusterPlacer::AssignDevices() {
  if (waiting_.empty() || !std::exchange(may_assign_, false)) return false;
  internal::Backfill& backfill = backfill_.Open();
  for (const auto& [rank, bucket] : waiting_.buckets()) {
    const PlacementClaim& waiter = bucket->first();
    // A waiter that is backing off was just refused by a device with apparent
    // room, perhaps for quota. Setting memory aside would only delay others.
    if (IsBackingOff(waiter) ||
        backfill.DevicesKeptFor(waiter) >= waiter.parts.size()) {
      continue;
    }
    const ClusterMatcher::Devices devices =
        *matcher_.Find(waiter, Test::kCouldBeKept, nullptr);
    if (!devices.empty()) backfill.Keep(waiter, devices);
  }
  NoteRoomEverywhere();
  return true;
}

const PlacementClaim* ClusterPlacer::FirstWaiterFor(
    int device, const PlacementClaim& claim) const {
  for (const auto& [rank, bucket] : waiting_.buckets()) {
    if (rank > claim.rank()) break;
    const PlacementClaim& waiter = bucket->first();
    if (!IsBackingOff(waiter) && matcher_.Passes(waiter, waiter.largest_part(),
                                                 device, Test::kCouldServe)) {
      return &waiter;
    }
  }
  return nullptr;
}

void ClusterPlacer::ResetBackfill() {
  backfill_.Close();
  may_assign_ = true;
  if (!waiting_.empty()) NoteRoomEverywhere();
}

PlacementClaim* ClusterPlacer::FindServable() {
  if (devices_with_room_.empty()) return nullptr;
  uint64_t most_free = 0;
  for (const int device : devices_with_room_) {
    most_free = std::max(most_free, ledger_.load(device).free_bytes);
  }
  for (const auto& [rank, bucket] : waiting_.buckets()) {
    for (PlacementClaim* claim : {&bucket->first(), &bucket->smallest()}) {
      if (IsServable(*claim, most_free)) return claim;
    }
  }
  return nullptr;
}

bool ClusterPlacer::IsServable(const PlacementClaim& claim,
                               uint64_t most_free) {
  const uint64_t least = std::ranges::min(claim.parts);
  const auto has_room = [&](int device) {
    return matcher_.Passes(claim, least, device, Test::kFits);
  };
  return least <= most_free && !IsBackingOff(claim) &&
         std::ranges::any_of(devices_with_room_, has_room) &&
         (claim.parts.size() == 1 || matcher_.CanFind(claim, Test::kFits));
}

PlacementClaim* ClusterPlacer::Take(internal::PlacementClaim& claim) {
  waiting_.Remove(claim);
  if (waiting_.empty()) {
    backfill_.Close();
    return &claim;
  }
  backfill_.Release(claim);
  may_assign_ = true;
  // Requests behind `claim` may now fit in the memory set aside for it.
  NoteRoomEverywhere();
  return &claim;
}

void ClusterPlacer::NoteRoom(int device) {
  if (!waiting_.empty()) devices_with_room_.push_back(device);
}

void ClusterPlacer::NoteRoomEverywhere() {
  devices_with_room_.resize(ledger_.device_count());
  std::iota(devices_with_room_.begin(), devices_with_room_.end(), 0);
}

}  // namespace berth::cluster
