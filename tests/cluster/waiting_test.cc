// How a client keeps room for allocations that wait for memory.

#include <deque>
#include <vector>

#include "cluster/rig.h"

namespace berth::test {
namespace {

using WaitingTest = ClusterTest;

// Jobs that overlap: each starts, unless it is refused, before the oldest ends.
class OverlappingJobs {
 public:
  OverlappingJobs(const Cluster& cluster, int device)
      : cluster_(cluster), options_({.devices = {device}}) {
    for (int i = 0; i < 3; ++i) Start();
  }

  absl::StatusOr<Remote> RunUntilAnswered(Future<Remote> waiter) {
    while (!waiter.ready()) {
      Start();
      jobs_.pop_front();
    }
    return waiter.Get();
  }

 private:
  void Start() {
    jobs_.push_back(cluster_.Allocate<uint8_t>(2 * kMiB, options_)
                        .Get()
                        .value_or(Remote()));
  }

  const Cluster& cluster_;
  const AllocateOptions options_;
  std::deque<Remote> jobs_;
};

TEST_F(WaitingTest, AWaitShorterThanARoundTripStillGetsFreeMemory) {
  AddNode("cpu=1MiB");
  const Cluster cluster = Connect();
  // A loaded machine can make the node late, so one success is enough.
  EXPECT_TRUE(Eventually([&] {
    return cluster.Allocate<char>(1, {.wait = absl::Nanoseconds(1)}).Get().ok();
  }));
}

TEST_F(WaitingTest, ALargeRequestIsServedWhileSmallOnesComeAndGo) {
  AddNode("cpu=16MiB");
  const Cluster cluster = Connect();
  OverlappingJobs jobs(cluster, 0);
  EXPECT_OK(jobs.RunUntilAnswered(
      cluster.Allocate<uint8_t>(13 * kMiB, {.wait = kLongTimeout})));
}

TEST_F(WaitingTest, ALargeRequestIsServedElsewhereIfTheEmptiestNeverEmpties) {
  AddNode("cpu=16MiB");
  AddNode("cpu=16MiB");
  const Cluster cluster = Connect();
  const Remote permanent = Allocate(cluster, 4 * kMiB, {.devices = {0}});
  OverlappingJobs jobs(cluster, 1);
  ASSERT_OK_AND_ASSIGN(const Remote large,
                       jobs.RunUntilAnswered(cluster.Allocate<uint8_t>(
                           13 * kMiB, {.wait = kLongTimeout})));
  EXPECT_EQ(large.device(), 1);
}

TEST_F(WaitingTest, TheJobThatARequestWaitsForStillGetsScratchMemory) {
  AddNode("cpu=16MiB");
  const Cluster cluster = Connect();
  Remote job = Allocate(cluster, 10 * kMiB);
  auto waiter = cluster.Allocate<char>(10 * kMiB, {.wait = kLongTimeout});
  for (int i = 0; i < 100; ++i) ASSERT_OK(cluster.Allocate<char>(kMiB).Get());

  // Only one scratch buffer fits beside the waiter, and a copy still holds the
  // previous one.
  const HostBuf<uint8_t> host(4 * kMiB);
  std::vector<Future<void>> copies;
  for (int i = 0; i < 5; ++i) {
    ASSERT_OK_AND_ASSIGN(const Remote scratch,
                         cluster.Allocate<uint8_t>(host.size()).Get());
    copies.push_back(cluster.Copy(scratch, host));
  }
  for (Future<void>& copy : copies) EXPECT_OK(copy.Get());
  job = {};
  EXPECT_OK(waiter.Get());
}

TEST_F(WaitingTest, LaterRequestsTakeOnlyWhatLeavesTheWaiterRoom) {
  AddNode("cpu=16MiB");
  const Cluster cluster = Connect();
  const Remote job = Allocate(cluster, 8 * kMiB);
  const auto waiter = cluster.Allocate<char>(12 * kMiB, {.wait = kLongTimeout});
  const auto beside =
      cluster.AllocateGroup<char>(std::vector(4, kMiB), Spread::kOneDevice)
          .Get();
  ASSERT_OK(beside);
  EXPECT_THAT(cluster.Allocate<char>(kMiB).Get(),
              StatusIs(Code::kResourceExhausted, HasSubstr("is waiting")));
  EXPECT_OK(cluster.Allocate<char>(kMiB, {.priority = 1}).Get());

  auto behind = cluster.Allocate<char>(kMiB, {.wait = kLongTimeout});
  EXPECT_EQ(BytesInUse(cluster), 12 * kMiB);
  EXPECT_FALSE(behind.ready());
  waiter.Cancel();
  EXPECT_OK(behind.Get());
}

TEST_F(WaitingTest, ANodeThatChoosesForAGroupAvoidsAKeptDevice) {
  AddNode("cpu=3x8MiB");
  const Cluster cluster = Connect();
  // The node would prefer device 0, which is the emptiest.
  const std::vector<Remote> held = {
      Allocate(cluster, 2 * kMiB, {.devices = {0}}),
      Allocate(cluster, 4 * kMiB, {.devices = {1}}),
      Allocate(cluster, 4 * kMiB, {.devices = {2}})};
  const auto waiter =
      cluster.Allocate<char>(7 * kMiB, {.wait = kLongTimeout, .devices = {0}});
  ASSERT_OK_AND_ASSIGN(
      const auto group,
      cluster.AllocateGroup<char>(std::vector(2, 2 * kMiB), Spread::kLinkedGpus)
          .Get());
  ASSERT_EQ(group.size(), 2);
  for (const RemoteRef<char>& member : group) EXPECT_NE(member.device(), 0);
}

}  // namespace
}  // namespace berth::test
