#include "placement/placer.h"

#include <chrono>
#include <deque>

#include "core/size.h"
#include "support/matchers.h"

namespace berth::internal {
namespace {

using Kind = Placer::Decision::Kind;
using std::chrono::seconds;
using test::StatusIs;
using testing::HasSubstr;

constexpr Instant kStart;

LoadSnapshot Room(uint64_t free_gib, uint64_t total_gib = 16,
                  uint64_t version = 0) {
  return {
      .load = {.free_bytes = free_gib * kGiB, .total_bytes = total_gib * kGiB},
      .room_version = version};
}

class PlacerTest : public testing::Test {
 protected:
  PlacementClaim& AddClaim(uint64_t gib,
                           std::optional<Instant> deadline = std::nullopt) {
    return claims_.emplace_back(
        PlacementClaim{.parts = {gib * kGiB}, .deadline = deadline});
  }
  int OfferFor(PlacementClaim& claim) {
    const Placer::Decision decision = placer.Place(claim, kStart);
    return decision.kind == Kind::kOffer ? decision.offers.front().device : -1;
  }
  // Places `claim`, refusing every offer, and returns the final decision.
  Placer::Decision RefuseAll(PlacementClaim& claim) {
    while (true) {
      Placer::Decision decision = placer.Place(claim, kStart);
      if (decision.kind != Kind::kOffer) return decision;
      placer.NoteRefusal(claim, 0, decision.offers.front().device,
                         absl::ResourceExhaustedError("full"), 0);
    }
  }

  Placer placer{{{{"first", 0}, {"second", 1}}, *MakePolicy("least-loaded")}};

 private:
  std::deque<PlacementClaim> claims_;
};

TEST_F(PlacerTest, CountsItsOwnPlacementsExactlyOnce) {
  placer.Update(0, Room(16));
  placer.Update(1, Room(13));
  EXPECT_EQ(OfferFor(AddClaim(2)), 0);
  placer.Update(0, Room(16));  // The first claim has not arrived yet.
  EXPECT_EQ(OfferFor(AddClaim(2)), 0);
  EXPECT_EQ(OfferFor(AddClaim(2)), 1);

  LoadSnapshot arrived = Room(12);
  arrived.arrived_bytes = 4 * kGiB;
  placer.Update(0, arrived);
  EXPECT_EQ(OfferFor(AddClaim(1)), 0);  // 12 GiB are free, against 11.
}

TEST_F(PlacerTest, FillsUnequalDevicesInProportion) {
  placer.Update(0, Room(8, 8));
  placer.Update(1, Room(24, 24));
  int on_small = 0;
  for (int i = 0; i < 16; ++i) on_small += OfferFor(AddClaim(1)) == 0 ? 1 : 0;
  EXPECT_EQ(on_small, 4);
}

TEST_F(PlacerTest, AsksEvenDevicesThatLookFullBeforeRefusing) {
  placer.Update(0, Room(0));
  placer.Update(1, Room(8));
  PlacementClaim& claim = AddClaim(4);
  EXPECT_EQ(OfferFor(claim), 1);
  placer.NoteRefusal(claim, 0, 1, absl::ResourceExhaustedError("taken"), 0);
  EXPECT_EQ(OfferFor(claim), 0);
  placer.NoteRefusal(claim, 0, 0, absl::ResourceExhaustedError("full"), 0);
  EXPECT_THAT(placer.Place(claim, kStart).refusal,
              StatusIs(absl::StatusCode::kResourceExhausted,
                       HasSubstr("first: full; second: taken")));
}

TEST_F(PlacerTest, ARefusedWaiterSleepsUntilTheDeviceHasMoreRoom) {
  placer.Update(0, Room(0));
  placer.Update(1, Room(8));
  PlacementClaim& claim = AddClaim(4, kStart + seconds(5));
  EXPECT_EQ(RefuseAll(claim).kind, Kind::kWait);
  EXPECT_EQ(placer.TakeServable(), nullptr);
  placer.Update(1, Room(12, 16, /*version=*/1));
  EXPECT_EQ(placer.TakeServable(), &claim);
}

TEST_F(PlacerTest, TheWaiterWithTheSoonestDeadlineExpiresFirst) {
  placer.Update(0, Room(0));
  placer.Update(1, Room(0));
  ASSERT_EQ(RefuseAll(AddClaim(1, kStart + seconds(9))).kind, Kind::kWait);
  PlacementClaim& sooner = AddClaim(1, kStart + seconds(2));
  RefuseAll(sooner);
  EXPECT_EQ(placer.next_deadline(), kStart + seconds(2));
  EXPECT_EQ(placer.TakeExpired(kStart + seconds(1)), nullptr);
  EXPECT_EQ(placer.TakeExpired(kStart + seconds(2)), &sooner);
}

TEST_F(PlacerTest, ASmallWaiterOvertakesALargeOne) {
  placer.Update(0, Room(0));
  placer.Update(1, Room(0));
  PlacementClaim& large = AddClaim(10, kNever);
  PlacementClaim& small = AddClaim(1, kNever);
  ASSERT_EQ(RefuseAll(large).kind, Kind::kWait);
  RefuseAll(small);
  placer.Update(1, Room(2, 16, 1));
  EXPECT_EQ(placer.TakeServable(), &small);
  EXPECT_EQ(placer.TakeServable(), nullptr);
}

TEST_F(PlacerTest, AWaiterIsNotStuckBehindOnesWithOtherHints) {
  placer.Update(0, Room(0));
  placer.Update(1, Room(0));
  PlacementClaim& stuck = AddClaim(1, kNever);
  stuck.devices = {0};
  PlacementClaim& free_to_go = AddClaim(1, kNever);
  ASSERT_EQ(RefuseAll(stuck).kind, Kind::kWait);
  RefuseAll(free_to_go);
  placer.Update(1, Room(1, 16, 1));
  EXPECT_EQ(placer.TakeServable(), &free_to_go);
}

TEST(LinkedGroupTest, BacktracksFromTooFewLinkedGpus) {
  Placer placer({{{"a", 0, {1}},
                  {"b", 1, {0}},
                  {"c", 2, {3, 4}},
                  {"d", 3, {2, 4}},
                  {"e", 4, {2, 3}}},
                 *MakePolicy("least-loaded")});
  for (int device = 0; device < 5; ++device)
    placer.Update(device, Room(device < 2 ? 16 : 8));
  PlacementClaim claim{.parts = {kGiB, kGiB, kGiB}, .linked = true};
  std::vector<int> devices;
  const Placer::Decision decision = placer.Place(claim, kStart);
  devices.reserve(3);
  for (const Placer::Offer& offer : decision.offers)
    devices.push_back(offer.device);
  EXPECT_THAT(devices, testing::UnorderedElementsAre(2, 3, 4));
}

TEST_F(PlacerTest, AWaiterThatFitsIsServedThoughASlightlyLargerOneIsAhead) {
  placer.Update(0, Room(0));
  placer.Update(1, Room(0));
  ASSERT_EQ(RefuseAll(AddClaim(9, kNever)).kind, Kind::kWait);
  PlacementClaim& fits = AddClaim(8, kNever);
  RefuseAll(fits);
  placer.Update(1, Room(8, 16, 1));
  EXPECT_EQ(placer.TakeServable(), &fits);
}

TEST_F(PlacerTest, AGroupOvertakesOneWithTheSameLargestPartButMoreBytes) {
  placer.Update(0, Room(0));
  placer.Update(1, Room(0));
  PlacementClaim even{.parts = {4 * kGiB, 4 * kGiB}, .deadline = kNever};
  PlacementClaim uneven{.parts = {4 * kGiB, kGiB}, .deadline = kNever};
  ASSERT_EQ(RefuseAll(even).kind, Kind::kWait);
  ASSERT_EQ(RefuseAll(uneven).kind, Kind::kWait);
  placer.Update(0, Room(4, 16, 1));
  placer.Update(1, Room(1, 16, 1));
  EXPECT_EQ(placer.TakeServable(), &uneven);
}

TEST_F(PlacerTest, AGroupSwapsItsDevicesIfTheFirstAssignmentFails) {
  LoadSnapshot small = Room(4, 4);
  small.vacant = true;
  placer.Update(1, small);
  LoadSnapshot large = Room(16);
  large.vacant = true;
  placer.Update(0, large);
  PlacementClaim mixed{.parts = {kWholeDevice, 8 * kGiB}};
  EXPECT_EQ(OfferFor(mixed), 1);

  Placer fresh({{{"first", 0}, {"second", 1}}, *MakePolicy("least-loaded")});
  for (const int device : {0, 1}) fresh.Update(device, Room(16));
  PlacementClaim uneven{.parts = {4 * kGiB, kGiB}};
  EXPECT_EQ(fresh.Place(uneven, kStart).offers.at(0).device, 0);
  fresh.NoteRefusal(uneven, 0, 0, absl::ResourceExhaustedError("pages"), 0);
  EXPECT_EQ(fresh.Place(uneven, kStart).offers.at(1).device, 0);
}

TEST_F(PlacerTest, AClaimForAFailedDeviceIsRefusedWithoutWaiting) {
  LoadSnapshot failed = Room(0);
  failed.load.health = Health::kFailed;
  failed.failure = absl::DataLossError("it fell off the bus");
  placer.Update(0, failed);
  placer.Update(1, Room(1));
  EXPECT_EQ(OfferFor(AddClaim(1)), 1);
  PlacementClaim& named = AddClaim(1, kNever);
  named.devices = {0};
  EXPECT_EQ(placer.Place(named, kStart).refusal, failed.failure);
  // A claim that no device could ever serve does not get the device's error.
  PlacementClaim& hopeless = AddClaim(1, kNever);
  hopeless.min_compute_capability = {9, 0};
  EXPECT_THAT(placer.Place(hopeless, kStart).refusal,
              StatusIs(absl::StatusCode::kResourceExhausted));
}

}  // namespace
}  // namespace berth::internal
