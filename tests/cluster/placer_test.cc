#include <array>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "cluster/client/cluster_placer.h"
#include "core/errors.h"
#include "support/matchers.h"

namespace berth::cluster {
namespace {

using internal::Instant;
using test::StatusIs;
using testing::ElementsAre;
using Kind = ClusterPlacer::Decision::Kind;

constexpr Instant kStart = {};
constexpr Instant kLate = kStart + std::chrono::hours(1);

ReportedLoad With(uint64_t free, uint64_t booked = 0, uint64_t freed = 0) {
  return {{.free_bytes = free, .total_bytes = 100}, booked, freed};
}

PlacementClaim For(uint64_t bytes,
                   std::optional<Instant> deadline = std::nullopt) {
  PlacementClaim claim;
  claim.parts = {bytes};
  claim.deadline = deadline;
  return claim;
}

class ClusterPlacerTest : public testing::Test {
 protected:
  // Adds a node with a device for each reading, each on its own GPU unless
  // `ordinals` says otherwise.
  void AddNode(int node, const std::vector<ReportedLoad>& readings,
               const std::vector<int>& ordinals = {}) {
    std::vector<DeviceProperties> devices(readings.size());
    for (int i = 0; i < std::ssize(devices); ++i) {
      devices[i].ordinal = ordinals.empty() ? i : ordinals[i];
    }
    placer_.AddNode(node, "node", devices, readings);
  }
  void Report(int node, const ReportedLoad& reading) {
    placer_.Update(node, {&reading, 1});
  }
  uint64_t Free(int device) const {
    return placer_.ledger().load(device).free_bytes;
  }
  // Refuses every offer that the placer makes for `claim`, and returns their
  // number.
  size_t RefuseAll(
      PlacementClaim& claim,
      const absl::Status& why = absl::ResourceExhaustedError("no")) {
    size_t offers = 0;
    while ((last_ = placer_.Place(claim, kStart)).kind == Kind::kOffer) {
      ClusterPlacer::NoteRefusal(claim,
                                 {last_.devices[0], claim.parts[0], why});
      ++offers;
    }
    return offers;
  }

  ClusterPlacer placer_{MakePolicy("least-loaded").value()};
  ClusterPlacer::Decision last_;
};

TEST_F(ClusterPlacerTest, CountsItsOwnBookingsAndFreesOnce) {
  AddNode(0, {With(100)});
  PlacementClaim claim = For(30);
  ASSERT_TRUE(placer_.Place(claim, kStart).is_booked);
  // Another client took 10 before the booking arrived.
  Report(0, With(90));
  EXPECT_EQ(Free(0), 60);
  Report(0, With(60, 30));
  EXPECT_EQ(Free(0), 60);
  placer_.Credit(0, 30);
  Report(0, With(60, 30));
  EXPECT_EQ(Free(0), 90);
  Report(0, With(90, 30, 30));
  EXPECT_EQ(Free(0), 90);
}

TEST_F(ClusterPlacerTest, ReachesMoreDevicesThanADeviceSetHolds) {
  for (int node = 0; node < 1000; ++node) {
    AddNode(node, std::vector(8, With(node == 999 ? 50 : 10)));
  }
  PlacementClaim claim = For(20);
  EXPECT_THAT(placer_.Place(claim, kStart).devices, ElementsAre(7992));
}

TEST_F(ClusterPlacerTest, LimitsTheOffersForOneClaim) {
  AddNode(0, std::vector(200, With(50)));
  PlacementClaim looks_free = For(40);
  EXPECT_EQ(RefuseAll(looks_free), ClusterPlacer::kMostRefusals);
  PlacementClaim looks_full = For(60);
  EXPECT_EQ(RefuseAll(looks_full), ClusterPlacer::kMostSpeculativeOffers);
  EXPECT_THAT(last_.refusal, StatusIs(absl::StatusCode::kResourceExhausted,
                                      testing::EndsWith("and 184 more")));
  PlacementClaim too_large = For(101, kLate);
  EXPECT_EQ(RefuseAll(too_large), 0);
  EXPECT_EQ(last_.kind, Kind::kRefuse);
}

TEST_F(ClusterPlacerTest, GoesOnPastPermanentRefusalsUntilTheDeadline) {
  AddNode(0, std::vector(200, With(100)));
  const absl::Status quota = internal::NeverFits("over the quota");
  PlacementClaim waiter = For(1, kLate);
  EXPECT_EQ(RefuseAll(waiter, quota), 200);
  EXPECT_EQ(ReasonOf(last_.refusal), Reason::kNeverFits);
  PlacementClaim late = For(1, kStart);
  EXPECT_EQ(RefuseAll(late, quota), ClusterPlacer::kMostRefusals);
  EXPECT_THAT(last_.refusal, StatusIs(absl::StatusCode::kDeadlineExceeded));
}

TEST_F(ClusterPlacerTest, ServesWaitersByPriorityAsRoomIsReported) {
  AddNode(0, {With(0)});
  PlacementClaim early = For(60, kLate);
  PlacementClaim urgent = For(60, kLate);
  urgent.priority = 1;
  ASSERT_EQ(placer_.Place(early, kStart).kind, Kind::kWait);
  ASSERT_EQ(placer_.Place(urgent, kStart).kind, Kind::kWait);
  Report(0, With(59));
  EXPECT_EQ(placer_.TakeServable(kStart), nullptr);
  Report(0, With(100));
  ASSERT_EQ(placer_.TakeServable(kStart), &urgent);
  ASSERT_EQ(placer_.Place(urgent, kStart).kind, Kind::kOffer);
  EXPECT_EQ(placer_.TakeServable(kStart), nullptr);
  EXPECT_EQ(placer_.next_alarm(), kLate);
  EXPECT_EQ(placer_.TakeExpired(kLate), &early);
}

TEST_F(ClusterPlacerTest, BacksOffAWaiterThatADeviceWithRoomRefused) {
  AddNode(0, {With(100)});
  PlacementClaim claim = For(10, kLate);
  ASSERT_EQ(RefuseAll(claim), 1);
  ASSERT_EQ(last_.kind, Kind::kWait);
  Report(0, With(100, 10));
  EXPECT_EQ(placer_.TakeServable(kStart), nullptr);
  ASSERT_LT(placer_.next_alarm(), kLate);
  EXPECT_EQ(placer_.TakeServable(placer_.next_alarm()), &claim);
}

TEST_F(ClusterPlacerTest, KeepsNoRoomForAWaiterThatADeviceWithRoomRefused) {
  AddNode(0, {With(100)});
  PlacementClaim over_its_quota = For(60, kLate);
  ASSERT_EQ(RefuseAll(over_its_quota), 1);
  Report(0, With(100, 60));
  PlacementClaim later = For(90);
  EXPECT_EQ(placer_.Place(later, kStart).kind, Kind::kOffer);
}

TEST_F(ClusterPlacerTest, KeepsOneDeviceForEachWaiterAndLeavesTheRest) {
  for (int node = 0; node < 300; ++node)
    AddNode(node, {With(node < 297 ? 0 : 50)});
  std::array waiters = {For(100, kLate), For(90, kLate)};
  for (PlacementClaim& waiter : waiters) {
    ASSERT_EQ(placer_.Place(waiter, kStart).kind, Kind::kWait);
  }
  PlacementClaim first = For(40);
  EXPECT_THAT(placer_.Place(first, kStart).devices, ElementsAre(299));
  PlacementClaim second = For(40, kLate);
  EXPECT_EQ(placer_.Place(second, kStart).kind, Kind::kWait);
  placer_.Withdraw(waiters[1]);
  EXPECT_EQ(placer_.TakeServable(kStart), &second);
}

TEST_F(ClusterPlacerTest, KeepsRoomOnANodeThatJoinsDuringTheWait) {
  AddNode(0, {With(0)});
  PlacementClaim waiter = For(100, kLate);
  ASSERT_EQ(placer_.Place(waiter, kStart).kind, Kind::kWait);
  PlacementClaim later = For(10, kLate);
  ASSERT_EQ(placer_.Place(later, kStart).kind, Kind::kWait);
  AddNode(1, {With(50)});
  EXPECT_EQ(placer_.TakeServable(kStart), nullptr);
  Report(1, With(100));
  EXPECT_EQ(placer_.TakeServable(kStart), &waiter);
}

// The first node is kept for the group, and never has room for it.
class WaitingGroupTest : public ClusterPlacerTest {
 protected:
  void SetUp() override {
    AddNode(0, {With(90), With(0)});
    AddNode(1, {With(70), With(70)});
    AddNode(2, {With(85), With(0)});
    ASSERT_EQ(placer_.Place(group_, kStart).kind, Kind::kWait);
  }
  // Places a 30-byte job on `device`. Empty if the placer does not book it.
  std::optional<internal::Charge> StartJob(int device) {
    PlacementClaim job = {.parts = {30}, .devices = {device}};
    if (!placer_.Place(job, kStart).is_booked) return std::nullopt;
    return placer_.Count(job, 30, device);
  }

  PlacementClaim group_ = {
      .parts = {80, 80}, .on_one_node = true, .deadline = kLate};
};

TEST_F(WaitingGroupTest, IsServedOnANodeWhereSmallJobsComeAndGo) {
  // A job is already running on each of the second node's devices.
  std::array<std::optional<internal::Charge>, 2> jobs = {internal::Charge(),
                                                         internal::Charge()};
  for (int turn = 0; turn < 20; ++turn) {
    const int device = 2 + turn % 2;
    if (std::exchange(jobs[turn % 2], StartJob(device))) {
      placer_.Credit(device, 30);
    }
    if (placer_.TakeServable(kStart) == &group_) return;
  }
  FAIL() << "the group still waits";
}

TEST_F(WaitingGroupTest, KeepsNoDeviceOfAnotherNodeThatCannotHoldIt) {
  const std::optional<internal::Charge> first = StartJob(4);
  EXPECT_TRUE(first);
  EXPECT_TRUE(StartJob(4));
}

// Two groups in one wait-queue bucket, of which only the second would now fit.
class HiddenWaiterTest : public ClusterPlacerTest {
 protected:
  void SetUp() override {
    AddNode(0, {With(0), With(0)});
    ASSERT_EQ(placer_.Place(ahead_, kStart).kind, Kind::kWait);
    ASSERT_EQ(placer_.Place(behind_, kStart).kind, Kind::kWait);
    placer_.Update(0, std::array{With(40), With(30)});
    ASSERT_EQ(placer_.TakeServable(kStart), nullptr);
  }

  PlacementClaim ahead_ = {.parts = {40, 38}, .deadline = kLate};
  PlacementClaim behind_ = {.parts = {40, 30}, .deadline = internal::kNever};
};

TEST_F(HiddenWaiterTest, IsServedOnceTheOneAheadIsWithdrawn) {
  placer_.Withdraw(ahead_);
  EXPECT_EQ(placer_.TakeServable(kStart), &behind_);
}

TEST_F(HiddenWaiterTest, IsServedOnceTheOneAheadExpires) {
  ASSERT_EQ(placer_.TakeExpired(kLate), &ahead_);
  EXPECT_EQ(placer_.TakeServable(kLate), &behind_);
}

TEST_F(ClusterPlacerTest, KeepsAGroupOnDistinctGpusOfOneNode) {
  AddNode(0, {With(100), With(100)}, {0, 0});
  AddNode(1, {With(90), With(5)});
  AddNode(2, {With(20), With(60)});
  PlacementClaim group = For(10);
  group.parts.push_back(50);
  group.on_one_node = true;
  EXPECT_THAT(placer_.Place(group, kStart).devices, ElementsAre(4, 5));
}

TEST_F(ClusterPlacerTest, AGroupWithAPartThatNoNodeTakesNeverFits) {
  AddNode(0, {With(100), With(100)});
  AddNode(1, {With(100), With(100)});
  const absl::Status quota = internal::NeverFits("over the quota");
  PlacementClaim group = {.parts = {80, 20}};
  ClusterPlacer::NoteLimit(group, {0, 1, quota});
  for (int device = 0; device < 4; ++device)
    ClusterPlacer::NoteRefusal(group, {device, 80, quota});
  EXPECT_FALSE(placer_.matcher().MayHaveMissedASplit(group));
  group.refusals.pop_back();
  EXPECT_TRUE(placer_.matcher().MayHaveMissedASplit(group));
}

TEST_F(ClusterPlacerTest, RenumbersANodeOnlyIfItsDevicesChange) {
  AddNode(0, {With(100)});
  AddNode(1, {With(0)});
  placer_.MarkLost(0, absl::UnavailableError("gone"));
  PlacementClaim claim = For(10, kLate);
  claim.devices = {0};
  EXPECT_THAT(
      placer_.Place(claim, kStart).refusal,
      StatusIs(absl::StatusCode::kUnavailable, testing::HasSubstr("gone")));
  AddNode(0, {With(100)});
  EXPECT_THAT(placer_.Place(claim, kStart).devices, ElementsAre(0));
  placer_.MarkLost(0, absl::UnavailableError("gone"));
  AddNode(0, {With(100), With(0)});
  PlacementClaim next = For(10);
  EXPECT_THAT(placer_.Place(next, kStart).devices, ElementsAre(2));
}

}  // namespace
}  // namespace berth::cluster
