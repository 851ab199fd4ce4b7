// Which later claims may pass one that waits.

#include <deque>
#include <list>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/size.h"
#include "placement/placer.h"
#include "support/matchers.h"

namespace berth::internal {
namespace {

// A placer, and devices of 1024 bytes that report each change at once.
class SmallFleet {
 public:
  static constexpr uint64_t kBytes = 1024;

  struct Grant {
    int device;
    uint64_t bytes;
    Charge charge;
  };
  using Handle = std::list<Grant>::iterator;

  explicit SmallFleet(int devices)
      : placer_({Topologies(devices), *MakePolicy("least-loaded")}),
        reports_(devices, {.load = {kBytes, kBytes}}) {
    for (int device = 0; device < devices; ++device) Publish(device);
  }

  Placer& placer() { return placer_; }

  // For a claim of one part that does not wait.
  std::optional<Handle> Take(PlacementClaim claim) {
    const Placer::Decision decision = Decide(claim);
    if (decision.offers.empty()) return std::nullopt;
    const Placer::Offer& offer = decision.offers.front();
    const uint64_t bytes = claim.parts.front();
    reports_[offer.device].arrived_bytes += offer.booked_bytes;
    reports_[offer.device].load.free_bytes -= bytes;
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
    reports_[device].load.free_bytes += grant->bytes;
    ++reports_[device].room_version;
    grants_.erase(grant);
    Publish(device);
  }
  // Takes and drops.
  bool Passes(PlacementClaim claim) {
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
    reports_[device].outside_bytes += bytes;
    reports_[device].load.free_bytes -= bytes;
    Publish(device);
  }

 private:
  static std::vector<DeviceTopology> Topologies(int devices) {
    std::vector<DeviceTopology> topologies(devices);
    for (int i = 0; i < devices; ++i) topologies[i].gpu = i;
    return topologies;
  }

  // The reports are exact, so a device that looks full refuses.
  Placer::Decision Decide(PlacementClaim& claim) {
    claim.has_waited = true;
    return placer_.Place(claim, {});
  }
  void Publish(int device) {
    LoadSnapshot& report = reports_[device];
    report.vacant = report.load.free_bytes + report.outside_bytes == kBytes;
    placer_.Update(device, report);
  }

  Placer placer_;
  std::vector<LoadSnapshot> reports_;
  std::list<Grant> grants_;
  std::deque<PlacementClaim> waiters_;
};

// Replaces the oldest of some jobs, again and again, until a waiter can be
// served. Returns that waiter, or null if it never can.
PlacementClaim* RunJobsUntilServed(SmallFleet& fleet, size_t count,
                                   const PlacementClaim& job,
                                   std::deque<SmallFleet::Handle> jobs) {
  for (int step = 0; step < 100; ++step) {
    if (!jobs.empty()) {
      fleet.Drop(jobs.front());
      jobs.pop_front();
    }
    if (PlacementClaim* served = fleet.placer().TakeServable()) return served;
    while (jobs.size() < count) {
      const std::optional<SmallFleet::Handle> next = fleet.Take(job);
      if (!next) break;
      jobs.push_back(*next);
    }
  }
  return nullptr;
}

// One waiter, for a device or for a quota of the same size.
void CheckPassingFromSeed(uint64_t seed, bool for_quota) {
  constexpr uint64_t kTotal = SmallFleet::kBytes;
  std::mt19937_64 random(seed);
  // With a quota, there is always a device with room.
  SmallFleet fleet(for_quota ? 64 : 1);
  const auto tenant =
      for_quota ? std::make_shared<Tenant>("t", kTotal) : nullptr;
  struct Live {
    SmallFleet::Handle grant;
    uint64_t* sum;
  };
  std::vector<Live> live;
  uint64_t older = 0;
  uint64_t later = 0;
  const auto take = [&](uint64_t bytes, uint64_t& sum) {
    const auto grant = fleet.Take({.parts = {bytes}, .tenant = tenant});
    if (!grant) return false;
    live.push_back({*grant, &sum});
    sum += bytes;
    return true;
  };
  while (older < 600) take(1 + random() % 200, older);
  const uint64_t needed = 500 + random() % 500;
  const PlacementClaim& waiter =
      fleet.Wait({.parts = {needed}, .tenant = tenant});

  while (older + later + needed > kTotal) {
    ASSERT_EQ(fleet.placer().TakeServable(), nullptr);
    if (random() % 4 == 0) {
      std::swap(live[random() % live.size()], live.back());
      *live.back().sum -= live.back().grant->bytes;
      fleet.Drop(live.back().grant);
      live.pop_back();
      continue;
    }
    const uint64_t bytes = 1 + random() % 150;
    const bool may_bypass_queue =
        older + needed > kTotal &&
        later + bytes + std::max(older, needed) <= kTotal;
    ASSERT_EQ(take(bytes, later), may_bypass_queue);
  }
  EXPECT_EQ(fleet.placer().TakeServable(), &waiter);
}

TEST(PassingTest, LaterClaimsPassWhileOlderKeepAWaiterOutAndTheyLeaveItRoom) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    CheckPassingFromSeed(seed, /*for_quota=*/seed % 2 == 1);
  }
}

TEST(PassingTest, OneDeviceIsKeptAndNotFromHigherPriorities) {
  SmallFleet fleet(2);
  fleet.Hold(200, 0);
  fleet.Hold(300, 1);
  PlacementClaim& waiter = fleet.Wait({.parts = {900}});
  EXPECT_FALSE(fleet.Passes({.parts = {200}, .devices = {0}}));
  EXPECT_TRUE(fleet.Passes({.parts = {200}, .devices = {0}, .priority = 1}));
  for (int i = 0; i < 200; ++i)
    ASSERT_TRUE(fleet.Passes({.parts = {200}, .devices = {1}}));
  fleet.placer().Withdraw(waiter);
  EXPECT_TRUE(fleet.Passes({.parts = {200}, .devices = {0}}));
}

TEST(PassingTest, AWaiterIsServedElsewhereIfItsDeviceNeverEmpties) {
  for (const uint64_t part : {uint64_t{900}, kWholeDevice}) {
    for (const size_t count : {3, 5}) {
      SmallFleet fleet(2);
      for (const int device : {0, 1}) fleet.GiveToAnotherProcess(10, device);
      fleet.Hold(200, 0);
      std::deque<SmallFleet::Handle> jobs;
      while (jobs.size() < count) jobs.push_back(fleet.Hold(128, 1));
      const PlacementClaim& waiter = fleet.Wait({.parts = {part}});
      EXPECT_EQ(RunJobsUntilServed(fleet, count, {.parts = {128}}, jobs),
                &waiter);
    }
  }
}

TEST(PassingTest, AGroupIsServedElsewhereIfOneOfItsDevicesNeverEmpties) {
  SmallFleet fleet(3);
  fleet.Hold(200, 0);
  const PlacementClaim job = {.parts = {128}};
  const std::deque jobs = {fleet.Hold(128, 2), fleet.Hold(128, 2),
                           fleet.Hold(128, 2)};
  const PlacementClaim& group = fleet.Wait({.parts = {900, 900}});
  EXPECT_EQ(RunJobsUntilServed(fleet, 3, job, jobs), &group);
}

TEST(PassingTest, AJobThatPassedHasScratchOnceItsDeviceIsKeptToo) {
  SmallFleet fleet(2);
  fleet.Hold(500, 0);
  const SmallFleet::Handle first = fleet.Hold(510, 1);
  const PlacementClaim& waiter = fleet.Wait({.parts = {600}});
  const SmallFleet::Handle second = fleet.Hold(500, 1);
  fleet.Drop(first);
  EXPECT_FALSE(fleet.Passes({.parts = {500}, .devices = {1}}));
  EXPECT_TRUE(fleet.Passes({.parts = {1}, .devices = {1}}));
  fleet.Drop(second);
  EXPECT_EQ(fleet.placer().TakeServable(), &waiter);
}

TEST(PassingTest, ScratchPassesOnAGroupsDeviceWhileAnotherKeepsItOut) {
  SmallFleet fleet(2);
  fleet.Hold(424, 0);
  const SmallFleet::Handle job = fleet.Hold(600, 1);
  const PlacementClaim& group = fleet.Wait({.parts = {600, 600}});
  const SmallFleet::Handle scratch = fleet.Hold(1, 0);
  fleet.Drop(job);
  EXPECT_FALSE(fleet.Passes({.parts = {1}, .devices = {0}}));
  fleet.Drop(scratch);
  EXPECT_EQ(fleet.placer().TakeServable(), &group);
}

TEST(PassingTest, ScratchPassesInAQuotaWhileADeviceKeepsTheWaiterOut) {
  SmallFleet fleet(1);
  const auto tenant = std::make_shared<Tenant>("t", 1200);
  const SmallFleet::Handle job = fleet.Hold(600, 0, tenant);
  const PlacementClaim& waiter = fleet.Wait({.parts = {600}, .tenant = tenant});
  const SmallFleet::Handle scratch = fleet.Hold(24, 0, tenant);
  // The scratch has put it over its quota, and it keeps its device even so.
  fleet.Hold(300, 0);
  fleet.Drop(scratch);
  fleet.Drop(job);
  EXPECT_FALSE(fleet.Passes({.parts = {200}}));
  EXPECT_EQ(fleet.placer().TakeServable(), &waiter);
}

TEST(PassingTest, AWaiterOverItsQuotaKeepsNoSecondDevice) {
  SmallFleet fleet(4);
  const auto tenant = std::make_shared<Tenant>("t", 1000);
  const SmallFleet::Handle first = fleet.Hold(300, 0, tenant);
  fleet.Hold(300, 1, tenant);
  fleet.Wait({.parts = {600}, .tenant = tenant});
  fleet.Hold(400, 2, tenant);
  fleet.Drop(first);
  int open = 0;
  for (int device = 0; device < 4; ++device)
    open += fleet.Passes({.parts = {500}, .devices = {device}}) ? 1 : 0;
  EXPECT_EQ(open, 3);
}

TEST(PassingTest, RoomIsLeftBesideWhatAnotherProcessHas) {
  SmallFleet fleet(1);
  fleet.GiveToAnotherProcess(100, 0);
  fleet.Hold(400, 0);
  fleet.Wait({.parts = {800}});
  EXPECT_TRUE(fleet.Passes({.parts = {124}}));
  EXPECT_FALSE(fleet.Passes({.parts = {125}}));
}

TEST(PassingTest, AGroupWinsBackADeviceThatWasKeptForAnother) {
  SmallFleet fleet(2);
  for (const int device : {0, 1}) fleet.Hold(500, device);
  const PlacementClaim later = {.parts = {200}, .devices = {0}};
  fleet.Wait({.parts = {900, 900}});
  EXPECT_FALSE(fleet.Passes(later));
  PlacementClaim& senior =
      fleet.Wait({.parts = {600}, .devices = {0}, .priority = 2});
  EXPECT_TRUE(fleet.Passes(later));
  fleet.placer().Withdraw(senior);
  EXPECT_FALSE(fleet.Passes(later));
}

TEST(PassingTest, WaitersAtTheirQuotasAreNotLookedAtUntilARefund) {
  SmallFleet fleet(1);
  std::vector<Charge> held;
  std::vector<PlacementClaim*> waiters;
  for (int i = 0; i < 100; ++i) {
    const auto tenant = std::make_shared<Tenant>(std::to_string(i), 1000);
    held.emplace_back(tenant, 1000);
    waiters.push_back(&fleet.Wait({.parts = {1000}, .tenant = tenant}));
  }
  EXPECT_TRUE(fleet.placer().buckets().empty());
  EXPECT_TRUE(fleet.Passes({.parts = {SmallFleet::kBytes}}));
  EXPECT_EQ(fleet.placer().TakeServable(), nullptr);

  held[42] = {};
  EXPECT_EQ(fleet.placer().TakeServable(), waiters[42]);
  EXPECT_EQ(fleet.placer().TakeServable(), nullptr);
  EXPECT_EQ(fleet.placer().TakeFirst(), waiters[0]);
}

TEST(PassingTest, AWaiterGivesUpItsDeviceWhenItsQuotaIsTaken) {
  SmallFleet fleet(1);
  fleet.Hold(500, 0);
  const auto tenant = std::make_shared<Tenant>("t", 900);
  fleet.Wait({.parts = {900}, .tenant = tenant});
  EXPECT_FALSE(fleet.Passes({.parts = {200}}));
  Charge taken(tenant, 1);
  EXPECT_TRUE(fleet.Passes({.parts = {200}}));
  taken = {};
  EXPECT_FALSE(fleet.Passes({.parts = {200}}));
}

}  // namespace
}  // namespace berth::internal
