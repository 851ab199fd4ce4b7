// Many threads on shared clients and nodes, mainly for ThreadSanitizer.

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <latch>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "berth/policy.h"
#include "cluster/rig.h"

namespace berth::test {
namespace {

constexpr int kThreads = 4;

using ConcurrencyTest = ClusterTest;

// Uploads to one device, copies to another and downloads, all queued at once.
// Returns the first error, and checks the bytes if there is none.
absl::Status RoundTrip(const Cluster& cluster, size_t size, int seed) {
  const auto pair =
      cluster
          .AllocateGroup<uint8_t>(std::vector(2, size), Spread::kDistinctGpus,
                                  Locality::kAnyNodes, {.wait = kLongTimeout})
          .Get();
  if (!pair.ok()) return pair.status();
  const Bytes bytes = Pattern(size, seed);
  const auto back = std::make_shared<Bytes>(size);
  Future<void> copies[] = {
      Upload(cluster, pair->front(), bytes),
      cluster.Copy(pair->back(), pair->front()),
      cluster.Copy(HostBuf<uint8_t>::Borrow(*back, back), pair->back())};
  absl::Status status;
  for (Future<void>& copy : copies) status.Update(copy.Get());
  if (status.ok()) {
    EXPECT_TRUE(SameBytes(*back, bytes));
  }
  return status;
}

TEST_F(ConcurrencyTest, ThreadsShareClientsAndNodes) {
  AddNode("cpu=2x4MiB");
  AddNode("cpu=4MiB");
  // The short queue makes threads wait for room.
  const Cluster narrow = Connect({.max_queued_requests = 1});
  const Cluster cluster = Connect();
  const Remote shared = Allocate(narrow, kKiB);
  constexpr int kRounds = 12;
  std::latch answered(kThreads * kRounds);
  const auto work = [&](int thread) {
    for (int round = 0; round < kRounds; ++round) {
      const size_t size = round % 8 == 0 ? kMiB + kKiB : 4 * kKiB;
      EXPECT_OK(RoundTrip(cluster, size, thread * kRounds + round));
      Future<void> copy = narrow.Copy(shared, HostBuf<uint8_t>(kKiB),
                                      {.wait_for_room = kLongTimeout});
      if (round % 2 == 0) copy.Cancel();
      copy.Then([&](const absl::Status& status) {
        EXPECT_THAT(status, testing::AnyOf(IsOk(), StatusIs(Code::kCancelled)));
        answered.count_down();
      });
      EXPECT_EQ(NodesUp(cluster), 2);
      // The node's own application uses the service meanwhile.
      EXPECT_OK(
          nodes_[0].service().Allocate<char>(1, {.wait = kLongTimeout}).Get());
    }
  };
  std::vector<std::jthread> threads(kThreads);
  for (int i = 0; i < kThreads; ++i) threads[i] = std::jthread(work, i);
  threads.clear();
  answered.wait();
  EXPECT_TRUE(Eventually([&] { return BytesInUse(cluster) == kKiB; }));
}

TEST_F(ConcurrencyTest, NodesAndTheClientStopWhileThreadsCopy) {
  AddNode("cpu=2x4MiB");
  std::atomic<int> events = 0;
  const NodeOptions logged = {
      .on_event = [&](const std::string&) { ++events; }};
  const std::string address = AddNode("cpu=4MiB", logged);
  Cluster cluster = Connect();
  std::atomic<int> trips = 0;
  const auto work = [&](int thread) {
    absl::Status status;
    while (!absl::IsFailedPrecondition(status)) {
      status = RoundTrip(cluster, 64 * kKiB, thread);
      EXPECT_THAT(status.code(),
                  testing::AnyOf(Code::kOk, Code::kDataLoss, Code::kCancelled,
                                 Code::kFailedPrecondition))
          << status;
      if (status.ok()) ++trips;
    }
  };
  std::vector<std::jthread> threads(kThreads);
  for (int i = 0; i < kThreads; ++i) threads[i] = std::jthread(work, i);
  const auto makes_progress = [&] {
    const int goal = trips + 3 * kThreads;
    return Eventually([&] { return trips >= goal; });
  };

  EXPECT_TRUE(makes_progress());
  EXPECT_OK(cluster.Leave(address).Get());
  EXPECT_TRUE(makes_progress());
  EXPECT_OK(cluster.Join(address).Get());
  EXPECT_TRUE(makes_progress());
  nodes_[1].Shutdown();
  EXPECT_GT(events, 0);
  EXPECT_TRUE(makes_progress());
  AddNode("cpu=4MiB", {.address = address});
  EXPECT_TRUE(Eventually([&] { return NodesUp(cluster) == 2; }));
  EXPECT_TRUE(makes_progress());
  cluster.Shutdown();
}

#ifdef __SANITIZE_THREAD__
// Writes `count` on the network thread, and then stays there. The flag is
// relaxed, so waiting for it orders nothing.
struct RacingPolicy final : Policy {
  void Observe(const PlacementRequest& /*request*/) override {
    ++count;
    counted.store(true, std::memory_order_relaxed);
    std::this_thread::sleep_for(absl::ToChronoSeconds(kLongTimeout));
  }
  double Score(const PlacementRequest& /*request*/,
               const Candidate& /*candidate*/) const override {
    return 0;
  }

  int64_t count = 0;
  std::atomic<bool> counted = false;
};

TEST_F(ConcurrencyTest, ARaceWithTheNetworkThreadIsReported) {
  const auto race = [&] {
    AddNode("cpu=1MiB");
    const auto policy = std::make_shared<RacingPolicy>();
    const Cluster cluster = Connect({.custom_policy = policy});
    // This process will die before the fixture can clean up.
    std::filesystem::remove_all(authority_.folder());
    const auto buffer = cluster.Allocate<char>(1);
    while (!policy->counted.load(std::memory_order_relaxed))
      std::this_thread::yield();
    ++policy->count;
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(race(), "ThreadSanitizer: data race.*Observe.*berth-network");
}
#endif

}  // namespace
}  // namespace berth::test
