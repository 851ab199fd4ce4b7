#include <algorithm>
#include <memory>
#include <random>
#include <string_view>
#include <vector>

#include "berth/policy.h"
#include "core/size.h"
#include "placement/policies/best_fit.h"
#include "placement/policies/least_fragmentation.h"
#include "placement/policies/seeded_rng.h"
#include "placement/policies/shape_histogram.h"
#include "support/matchers.h"

namespace berth::internal {
namespace {

using test::StatusIs;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::Gt;
using testing::HasSubstr;
using testing::Lt;

constexpr const char* kPolicyNames[] = {
    "balanced",    "least-loaded", "round-robin",         "random",
    "two-choices", "best-fit",     "least-fragmentation", "affinity"};

// Devices of 100 GiB, and a policy that chooses among those with room.
class PolicyRig {
 public:
  PolicyRig(std::string_view name, const std::vector<uint64_t>& free_gib,
            uint64_t seed = 1)
      : policy_(MakePolicy(name, seed).value()) {
    for (const uint64_t gib : free_gib) {
      loads_.push_back({.free_bytes = gib * kGiB, .total_bytes = 100 * kGiB});
    }
  }

  DeviceLoad& load(int device) { return loads_[device]; }

  void Observe(uint64_t gib, uint64_t times) {
    for (uint64_t i = 0; i < times; ++i) policy_->Observe({gib * kGiB});
  }
  double Score(int device, const PlacementRequest& request = {kGiB}) const {
    return policy_->Score(request, {device, &loads_[device]});
  }
  int Choose(const PlacementRequest& request = {kGiB}) {
    std::vector<Candidate> candidates;
    for (int device = 0; device < std::ssize(loads_); ++device) {
      if (loads_[device].free_bytes >= request.bytes) {
        candidates.push_back({device, &loads_[device]});
      }
    }
    return policy_->Choose(request, candidates);
  }
  // Returns the device chosen for each request. Request i has affinity key i.
  std::vector<int> Choices(uint64_t requests) {
    std::vector<int> choices(requests);
    for (uint64_t i = 0; i < requests; ++i) choices[i] = Choose({kGiB, i});
    return choices;
  }
  std::vector<int> CountsByDevice(uint64_t requests) {
    std::vector<int> counts(loads_.size());
    for (const int device : Choices(requests)) ++counts[device];
    return counts;
  }

 private:
  std::unique_ptr<Policy> policy_;
  std::vector<DeviceLoad> loads_;
};

// The tolerance is more than five standard deviations for 3000 draws.
auto IsAbout(int count) { return AllOf(Gt(count - 150), Lt(count + 150)); }

TEST(PoliciesTest, TheErrorForAnUnknownNameListsEveryPolicy) {
  for (const char* name : kPolicyNames) {
    EXPECT_THAT(MakePolicy("fastest"),
                StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr(name)));
  }
}

TEST(BalancedTest, PacksOnlyWhileRoomForLargeRequestsIsScarce) {
  PolicyRig rig("balanced", {45, 10, 50, 20});
  rig.Observe(40, 1);
  rig.Observe(1, 1);
  EXPECT_EQ(rig.Choose(), 1);
  rig.load(3).free_bytes = 40 * kGiB;
  EXPECT_EQ(rig.Choose(), 2);
  rig.load(3).free_bytes = 20 * kGiB;
  rig.Observe(1, 510);
  EXPECT_EQ(rig.Choose(), 1);
  rig.Observe(1, 1);
  EXPECT_EQ(rig.Choose(), 2);
}

TEST(BalancedTest, SpreadsEqualRequestsEvenlyBesideWeightsThatFitNowhereElse) {
  PolicyRig rig("balanced", {40, 40, 40, 40});
  rig.Observe(60, 4);
  for (int i = 0; i < 4 * 40; ++i) {
    rig.Observe(1, 1);
    const int device = rig.Choose();
    ASSERT_EQ(device, i % 4);
    rig.load(device).free_bytes -= kGiB;
  }
}

TEST(BalancedTest, AvoidsADeviceWithUnfinishedLaunches) {
  PolicyRig rig("balanced", {100, 99});
  rig.load(0).launches = 100;
  EXPECT_EQ(rig.Choose(), 1);
}

TEST(PoliciesTest, EveryPolicyChoosesTheOnlyCandidate) {
  for (const char* name : kPolicyNames) {
    EXPECT_THAT(PolicyRig(name, {0, 0, 1, 0}).Choices(5), Each(2)) << name;
  }
}

TEST(PoliciesTest, DeterministicPoliciesChooseTheLowestScore) {
  for (const char* name : {"least-loaded", "round-robin", "best-fit",
                           "least-fragmentation", "affinity"}) {
    PolicyRig rig(name, {9, 9, 9, 9});
    SeededRng rng(7);
    for (uint64_t step = 0; step < 200; ++step) {
      rig.Observe(1 + rng.Below(50), 1);
      const PlacementRequest request = {kGiB, step};
      std::vector<double> scores(4);
      for (int device = 0; device < 4; ++device) {
        rig.load(device).free_bytes = (1 + rng.Below(100)) * kGiB;
        scores[device] = rig.Score(device, request);
      }
      ASSERT_EQ(scores[rig.Choose(request)],
                *std::min_element(scores.begin(), scores.end()))
          << name << ", step " << step;
    }
  }
}

TEST(PoliciesTest, LeastLoadedWeighsShareOfMemoryAndQueuedWork) {
  PolicyRig rig("least-loaded", {40, 60, 60});
  EXPECT_EQ(rig.Choose(), 1);
  rig.load(1).bytes_in_flight = 256 * kMiB;
  EXPECT_DOUBLE_EQ(rig.Score(1), 0.41 + 0.25);
  EXPECT_EQ(rig.Choose(), 2);
  rig.load(0).total_bytes = 40 * kGiB;
  EXPECT_EQ(rig.Choose(), 0);
}

TEST(PoliciesTest, RoundRobinCyclesThroughDevicesWithRoom) {
  EXPECT_THAT(PolicyRig("round-robin", {5, 0, 90, 20}).Choices(6),
              ElementsAre(0, 2, 3, 0, 2, 3));
}

TEST(PoliciesTest, RandomIgnoresLoad) {
  EXPECT_THAT(PolicyRig("random", {5, 90, 20}).CountsByDevice(3000),
              Each(IsAbout(1000)));
}

TEST(PoliciesTest, SeedFixesTheChoicesOnEveryPlatform) {
  const std::vector<uint64_t> free_gib(8, 50);
  EXPECT_THAT(PolicyRig("random", free_gib, 1).Choices(8),
              ElementsAre(7, 4, 0, 2, 2, 0, 1, 7));
  EXPECT_NE(PolicyRig("random", free_gib, 1).Choices(8),
            PolicyRig("random", free_gib, 2).Choices(8));
}

TEST(PoliciesTest, TwoChoicesTakesTheBetterOfADistinctPair) {
  // Of the six pairs, the emptiest device wins three and the fullest none.
  EXPECT_THAT(PolicyRig("two-choices", {10, 20, 30, 40}).CountsByDevice(3000),
              ElementsAre(0, IsAbout(500), IsAbout(1000), IsAbout(1500)));
  EXPECT_THAT(PolicyRig("two-choices", {10, 10, 10}).CountsByDevice(3000),
              Each(IsAbout(1000)));
}

TEST(PoliciesTest, BestFitLeavesFewestBytes) {
  PolicyRig rig("best-fit", {50, 12, 9, 30});
  EXPECT_EQ(rig.Choose({10 * kGiB}), 1);
  EXPECT_EQ(rig.Score(1, {10 * kGiB}), 2 * kGiB);
}

TEST(PoliciesTest, BestFitCountsExtrasAndTakesTheTightestGpu) {
  const Rating rating =
      BestFit({.share = 10, .extras = {4, 0}})
          .Rate({.extras = {2, 2}, .share = 30},
                {.gpus = 3, .free = {20, 40, 100}, .extras = {7, 99}});
  EXPECT_EQ(rating.cost, 15);  // 130 / 10 + 5 / 4, rounded up.
  EXPECT_EQ(rating.first_gpu, 1U);
}

TEST(PoliciesTest, LeastFragmentationKeepsRoomThatRecentRequestsFit) {
  PolicyRig rig("least-fragmentation", {55, 45});
  EXPECT_EQ(rig.Choose({10 * kGiB}), 1);  // As best fit, knowing nothing.
  rig.Observe(40, 8);
  EXPECT_EQ(rig.Choose({10 * kGiB}), 0);
  EXPECT_EQ(rig.Score(1, {10 * kGiB}), 35 * kGiB);
}

TEST(PoliciesTest, LeastFragmentationRatesADeviceAsItRatesANodeOfOneGpu) {
  std::mt19937_64 random(1);
  LeastFragmentation policy;
  for (int i = 0; i < 2000; ++i) {
    const uint64_t share = 1 + random() % 1000;
    const uint64_t free = share + random() % 2000;
    policy.Learn({.share = share});
    const Rating fast = policy.RateDevice(share, free);
    const Rating plain = policy.Rate({.share = share}, {.free = {free}});
    ASSERT_DOUBLE_EQ(fast.cost, plain.cost);
    ASSERT_EQ(fast.tie_break, plain.tie_break);
  }
}

TEST(PoliciesTest, LeastFragmentationForgetsOldRequests) {
  PolicyRig rig("least-fragmentation", {55, 45});
  rig.Observe(40, LeastFragmentation::kWindowRequests);
  EXPECT_EQ(rig.Choose({10 * kGiB}), 0);
  rig.Observe(10, LeastFragmentation::kWindowRequests);
  EXPECT_EQ(rig.Choose({10 * kGiB}), 1);
}

TEST(PoliciesTest, LeastFragmentationDoesNotStrandAGpuWithoutCpu) {
  LeastFragmentation policy;
  policy.Learn({.extras = {8, 0}, .share = 100});
  const Shape cpu_only = {.gpus = 0, .extras = {8, 0}};
  const Node ample = {.gpus = 2, .free = {100, 100}, .extras = {24, 0}};
  const Node scarce = {.gpus = 2, .free = {100, 100}, .extras = {16, 0}};
  EXPECT_EQ(policy.Rate(cpu_only, ample).cost, 0);
  EXPECT_DOUBLE_EQ(policy.Rate(cpu_only, scarce).cost, 100);
}

TEST(PoliciesTest, ShapeHistogramStaysBoundedAndLosesNoRequest) {
  ShapeHistogram histogram;
  SeededRng rng(1);
  for (int i = 0; i < 5000; ++i) {
    histogram.Add({.share = rng.Bits() >> rng.Below(64)});
  }
  uint64_t counted = 0;
  for (const ShapeHistogram::Entry& entry : histogram.Entries())
    counted += entry.count;
  EXPECT_EQ(counted, 5000U);
  EXPECT_LE(histogram.Entries().size(), ShapeHistogram::kMaxEntries);
}

TEST(PoliciesTest, AffinitySpreadsKeysAndHoldsThemAsLoadsChange) {
  PolicyRig rig("affinity", {50, 50, 50});
  EXPECT_THAT(rig.CountsByDevice(3000), Each(IsAbout(1000)));
  EXPECT_EQ(rig.Choices(100),
            PolicyRig("affinity", {11, 100, 70}, 2).Choices(100));
}

TEST(PoliciesTest, AffinityMovesOnlyTheKeysOfAFullOrOverloadedDevice) {
  const std::vector<int> before =
      PolicyRig("affinity", {50, 50, 50, 50}).Choices(200);
  for (const uint64_t free_gib : {0, 9}) {
    const std::vector<int> after =
        PolicyRig("affinity", {50, free_gib, 50, 50}).Choices(200);
    for (size_t key = 0; key < before.size(); ++key) {
      ASSERT_EQ(after[key] != before[key], before[key] == 1) << key;
    }
  }
}

TEST(PoliciesTest, AffinityFallsBackToLeastLoaded) {
  EXPECT_EQ(PolicyRig("affinity", {30, 80, 50}).Choose(), 1);
  EXPECT_THAT(PolicyRig("affinity", {3, 5, 8}).Choices(20), Each(2));
}

}  // namespace
}  // namespace berth::internal
