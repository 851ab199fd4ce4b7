// Tests backfill: when later claims may overtake a claim that waits for memory.

#include <deque>
#include <list>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "placement/placer.h"
#include "support/matchers.h"

namespace berth::internal {
namespace {

// A placer over simulated 1024-byte devices that publish each change at once.
class BackfillRig {
 public:
  static constexpr uint64_t kBytes = 1024;

  struct Grant {
    int device;
    uint64_t bytes;
    Charge charge;
  };
  using Handle = std::list<Grant>::iterator;

  explicit BackfillRig(int devices)
      : placer_({Topologies(devices), *MakePolicy("least-loaded")}),
        snapshots_(devices, {.load = {kBytes, kBytes}}) {
    for (int device = 0; device < devices; ++device) Publish(device);
  }

  Placer& placer() { return placer_; }

  // Allocates a one-part claim without waiting. Empty if the placer refuses.
  std::optional<Handle> Take(PlacementClaim claim) {
    const Placer::Decision decision = Decide(claim);
    if (decision.offers.empty()) return std::nullopt;
    const Placer::Offer& offer = decision.offers.front();
    const uint64_t bytes = claim.parts.front();
    snapshots_[offer.device].arrived_bytes += offer.booked_bytes;
    snapshots_[offer.device].load.free_bytes -= bytes;
    Publish(offer.device);
    return grants_.insert(grants_.end(),
                          Grant{offer.device, bytes,
                                Charge(claim.tenant, bytes, offer.counters)});
  }
  Handle Hold(uint64_t bytes, int device,
              std::shared_ptr<Tenant> tenant = nullptr) {
    return Take({.parts = {bytes},
                 .devices = {device},
                 .tenant = std::move(tenant)})
        .value();
  }
  void Drop(Handle grant) {
    const int device = grant->device;
    snapshots_[device].load.free_bytes += grant->bytes;
    ++snapshots_[device].room_version;
    grants_.erase(grant);
    Publish(device);
  }
  // Returns whether `claim` can be allocated now, and frees it again.
  bool CanAllocate(PlacementClaim claim) {
    const std::optional<Handle> grant = Take(std::move(claim));
    if (grant) Drop(*grant);
    return grant.has_value();
  }
  PlacementClaim& Wait(PlacementClaim claim) {
    PlacementClaim& waiter = waiters_.emplace_back(std::move(claim));
    waiter.deadline = kNever;
    EXPECT_EQ(Decide(waiter).kind, Placer::Decision::Kind::kWait);
    return waiter;
  }
  void GiveToAnotherProcess(uint64_t bytes, int device) {
    snapshots_[device].outside_bytes += bytes;
    snapshots_[device].load.free_bytes -= bytes;
    Publish(device);
  }

 private:
  static std::vector<DeviceTopology> Topologies(int devices) {
    std::vector<DeviceTopology> topologies(devices);
    for (int i = 0; i < devices; ++i) topologies[i].gpu = i;
    return topologies;
  }

  // The snapshots are exact, so skip the offers to devices that look full.
  Placer::Decision Decide(PlacementClaim& claim) {
    claim.has_waited = true;
    return placer_.Place(claim, {});
  }
  void Publish(int device) {
    LoadSnapshot& snapshot = snapshots_[device];
    snapshot.vacant =
        snapshot.load.free_bytes + snapshot.outside_bytes == kBytes;
    placer_.Update(device, snapshot);
  }

  Placer placer_;
  std::vector<LoadSnapshot> snapshots_;
  std::list<Grant> grants_;
  std::deque<PlacementClaim> waiters_;
};

// Keeps up to `count` jobs running, replacing the oldest at each step, until a
// waiter can be served. Returns that waiter, or null after 100 steps.
PlacementClaim* RunJobsUntilServed(BackfillRig& rig, size_t count,
                                   const PlacementClaim& job,
                                   std::deque<BackfillRig::Handle> jobs) {
  for (int step = 0; step < 100; ++step) {
    if (!jobs.empty()) {
      rig.Drop(jobs.front());
      jobs.pop_front();
    }
    if (PlacementClaim* served = rig.placer().TakeServable()) return served;
    while (jobs.size() < count) {
      const std::optional<BackfillRig::Handle> next = rig.Take(job);
      if (!next) break;
      jobs.push_back(*next);
    }
  }
  return nullptr;
}

// Checks random allocations and frees against a model of the backfill rule. One
// claim waits, either for a device or for a quota of the same size.
void CheckBackfillFromSeed(uint64_t seed, bool for_quota) {
  constexpr uint64_t kTotal = BackfillRig::kBytes;
  std::mt19937_64 random(seed);
  // With a quota, there is always a device with room.
  BackfillRig rig(for_quota ? 64 : 1);
  const auto tenant =
      for_quota ? std::make_shared<Tenant>("t", kTotal) : nullptr;
  struct Live {
    BackfillRig::Handle grant;
    uint64_t* sum;
  };
  std::vector<Live> live;
  uint64_t older = 0;
  uint64_t later = 0;
  const auto take = [&](uint64_t bytes, uint64_t& sum) {
    const auto grant = rig.Take({.parts = {bytes}, .tenant = tenant});
    if (!grant) return false;
    live.push_back({*grant, &sum});
    sum += bytes;
    return true;
  };
  while (older < 600) ASSERT_TRUE(take(1 + random() % 200, older));
  const uint64_t needed = 500 + random() % 500;
  const PlacementClaim& waiter =
      rig.Wait({.parts = {needed}, .tenant = tenant});

  while (older + later + needed > kTotal) {
    ASSERT_EQ(rig.placer().TakeServable(), nullptr);
    if (random() % 4 == 0) {
      std::swap(live[random() % live.size()], live.back());
      *live.back().sum -= live.back().grant->bytes;
      rig.Drop(live.back().grant);
      live.pop_back();
      continue;
    }
    const uint64_t bytes = 1 + random() % 150;
    const bool may_overtake = older + needed > kTotal &&
                              later + bytes + std::max(older, needed) <= kTotal;
    ASSERT_EQ(take(bytes, later), may_overtake);
  }
  EXPECT_EQ(rig.placer().TakeServable(), &waiter);
}

TEST(BackfillTest, LaterClaimsOvertakeOnlyABlockedWaiterAndLeaveItRoom) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    CheckBackfillFromSeed(seed, /*for_quota=*/seed % 2 == 1);
  }
}

TEST(BackfillTest, KeepsOneDeviceForAWaiterButAdmitsHigherPriorities) {
  BackfillRig rig(2);
  rig.Hold(200, 0);
  rig.Hold(300, 1);
  PlacementClaim& waiter = rig.Wait({.parts = {900}});
  EXPECT_FALSE(rig.CanAllocate({.parts = {200}, .devices = {0}}));
  EXPECT_TRUE(rig.CanAllocate({.parts = {200}, .devices = {0}, .priority = 1}));
  for (int i = 0; i < 200; ++i)
    ASSERT_TRUE(rig.CanAllocate({.parts = {200}, .devices = {1}}));
  rig.placer().Withdraw(waiter);
  EXPECT_TRUE(rig.CanAllocate({.parts = {200}, .devices = {0}}));
}

TEST(BackfillTest, AWaiterIsServedElsewhereIfItsDeviceNeverEmpties) {
  for (const uint64_t part : {uint64_t{900}, kWholeDevice}) {
    for (const size_t count : {3, 5}) {
      BackfillRig rig(2);
      for (const int device : {0, 1}) rig.GiveToAnotherProcess(10, device);
      rig.Hold(200, 0);
      std::deque<BackfillRig::Handle> jobs;
      while (jobs.size() < count) jobs.push_back(rig.Hold(128, 1));
      const PlacementClaim& waiter = rig.Wait({.parts = {part}});
      EXPECT_EQ(RunJobsUntilServed(rig, count, {.parts = {128}}, jobs),
                &waiter);
    }
  }
}

TEST(BackfillTest, AGroupIsServedElsewhereIfOneOfItsDevicesNeverEmpties) {
  BackfillRig rig(3);
  rig.Hold(200, 0);
  const PlacementClaim job = {.parts = {128}};
  const std::deque jobs = {rig.Hold(128, 2), rig.Hold(128, 2),
                           rig.Hold(128, 2)};
  const PlacementClaim& group = rig.Wait({.parts = {900, 900}});
  EXPECT_EQ(RunJobsUntilServed(rig, 3, job, jobs), &group);
}

TEST(BackfillTest, AJobThatOvertookStillGetsScratchOnceItsDeviceIsKept) {
  BackfillRig rig(2);
  rig.Hold(500, 0);
  const BackfillRig::Handle first = rig.Hold(510, 1);
  const PlacementClaim& waiter = rig.Wait({.parts = {600}});
  const BackfillRig::Handle second = rig.Hold(500, 1);
  rig.Drop(first);
  EXPECT_FALSE(rig.CanAllocate({.parts = {500}, .devices = {1}}));
  EXPECT_TRUE(rig.CanAllocate({.parts = {1}, .devices = {1}}));
  rig.Drop(second);
  EXPECT_EQ(rig.placer().TakeServable(), &waiter);
}

TEST(BackfillTest, ScratchOvertakesAGroupThatIsBlockedOnAnotherDevice) {
  BackfillRig rig(2);
  rig.Hold(424, 0);
  const BackfillRig::Handle job = rig.Hold(600, 1);
  const PlacementClaim& group = rig.Wait({.parts = {600, 600}});
  const BackfillRig::Handle scratch = rig.Hold(1, 0);
  rig.Drop(job);
  EXPECT_FALSE(rig.CanAllocate({.parts = {1}, .devices = {0}}));
  rig.Drop(scratch);
  EXPECT_EQ(rig.placer().TakeServable(), &group);
}

TEST(BackfillTest, ScratchUsesKeptQuotaWhileTheWaiterLacksADevice) {
  BackfillRig rig(1);
  const auto tenant = std::make_shared<Tenant>("t", 1200);
  const BackfillRig::Handle job = rig.Hold(600, 0, tenant);
  const PlacementClaim& waiter = rig.Wait({.parts = {600}, .tenant = tenant});
  const BackfillRig::Handle scratch = rig.Hold(24, 0, tenant);
  // The scratch puts the waiter over its quota, but its device stays kept.
  rig.Hold(300, 0);
  rig.Drop(scratch);
  rig.Drop(job);
  EXPECT_FALSE(rig.CanAllocate({.parts = {200}}));
  EXPECT_EQ(rig.placer().TakeServable(), &waiter);
}

TEST(BackfillTest, AWaiterOverItsQuotaKeepsNoSecondDevice) {
  BackfillRig rig(4);
  const auto tenant = std::make_shared<Tenant>("t", 1000);
  const BackfillRig::Handle first = rig.Hold(300, 0, tenant);
  rig.Hold(300, 1, tenant);
  rig.Wait({.parts = {600}, .tenant = tenant});
  rig.Hold(400, 2, tenant);
  rig.Drop(first);
  int open = 0;
  for (int device = 0; device < 4; ++device)
    open += rig.CanAllocate({.parts = {500}, .devices = {device}}) ? 1 : 0;
  EXPECT_EQ(open, 3);
}

TEST(BackfillTest, OtherProcessesMemoryReducesTheRoomToOvertake) {
  BackfillRig rig(1);
  rig.GiveToAnotherProcess(100, 0);
  rig.Hold(400, 0);
  rig.Wait({.parts = {800}});
  EXPECT_TRUE(rig.CanAllocate({.parts = {124}}));
  EXPECT_FALSE(rig.CanAllocate({.parts = {125}}));
}

TEST(BackfillTest, AGroupRegainsItsDeviceWhenAnUrgentWaiterWithdraws) {
  BackfillRig rig(2);
  for (const int device : {0, 1}) rig.Hold(500, device);
  const PlacementClaim later = {.parts = {200}, .devices = {0}};
  rig.Wait({.parts = {900, 900}});
  EXPECT_FALSE(rig.CanAllocate(later));
  PlacementClaim& urgent =
      rig.Wait({.parts = {600}, .devices = {0}, .priority = 2});
  EXPECT_TRUE(rig.CanAllocate(later));
  rig.placer().Withdraw(urgent);
  EXPECT_FALSE(rig.CanAllocate(later));
}

TEST(BackfillTest, WaitersOverQuotaAreSkippedUntilTheirTenantFrees) {
  BackfillRig rig(1);
  std::vector<Charge> held;
  std::vector<PlacementClaim*> waiters;
  for (int i = 0; i < 100; ++i) {
    const auto tenant = std::make_shared<Tenant>(std::to_string(i), 1000);
    held.emplace_back(tenant, 1000);
    waiters.push_back(&rig.Wait({.parts = {1000}, .tenant = tenant}));
  }
  EXPECT_TRUE(rig.placer().buckets().empty());
  EXPECT_TRUE(rig.CanAllocate({.parts = {BackfillRig::kBytes}}));
  EXPECT_EQ(rig.placer().TakeServable(), nullptr);

  held[42] = {};
  EXPECT_EQ(rig.placer().TakeServable(), waiters[42]);
  EXPECT_EQ(rig.placer().TakeServable(), nullptr);
  EXPECT_EQ(rig.placer().TakeFirst(), waiters[0]);
}

TEST(BackfillTest, AWaiterGivesUpItsDeviceWhenItsQuotaIsTaken) {
  BackfillRig rig(1);
  rig.Hold(500, 0);
  const auto tenant = std::make_shared<Tenant>("t", 900);
  rig.Wait({.parts = {900}, .tenant = tenant});
  EXPECT_FALSE(rig.CanAllocate({.parts = {200}}));
  Charge taken(tenant, 1);
  EXPECT_TRUE(rig.CanAllocate({.parts = {200}}));
  taken = {};
  EXPECT_FALSE(rig.CanAllocate({.parts = {200}}));
}

}  // namespace
}  // namespace berth::internal
