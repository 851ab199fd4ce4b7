#include "workload/cluster_simulator.h"

#include <chrono>
#include <string>

#include "support/matchers.h"
#include "workload/read_text.h"

namespace berth::workload {
namespace {

using std::chrono::microseconds;

ClusterSimulation SimulateOrDie(const char* rows, uint64_t nodes,
                                uint64_t placers,
                                absl::Duration wait = absl::ZeroDuration()) {
  return SimulateCluster(TraceOf(rows),
                         {.options = {.devices = "cpu=4KiB", .wait = wait},
                          .nodes = nodes,
                          .placers = placers,
                          .latency = absl::Microseconds(10)})
      .value();
}

TEST(ClusterSimulatorTest, OnlyIndependentPlacersCollide) {
  constexpr char kTwoAtOnce[] = "0,4096,1000\n0,4096,1000\n";
  const ClusterSimulation alone = SimulateOrDie(kTwoAtOnce, 2, 1);
  EXPECT_EQ(alone.retries, 0);
  EXPECT_EQ(alone.wait.max, microseconds(20));

  const ClusterSimulation rivals = SimulateOrDie(kTwoAtOnce, 2, 2);
  EXPECT_EQ(rivals.placed, 2);
  EXPECT_EQ(rivals.retried, 1);
  EXPECT_EQ(rivals.wait.max, microseconds(40));
  EXPECT_EQ(rivals.peak_utilisation, 1);
}

TEST(ClusterSimulatorTest, BalancedClientsOfALargeClusterSeldomCollide) {
  std::string rows;
  for (int i = 0; i < 32; ++i) rows += "0,4096,1000\n";
  const auto retried = [&](const char* policy) {
    return SimulateCluster(TraceOf(rows), {.options = {"cpu=4KiB"},
                                           .nodes = 1000,
                                           .placers = 32,
                                           .policy = policy})
        .value()
        .retried;
  };
  EXPECT_EQ(retried("least-loaded"), 31);
  EXPECT_LE(retried("balanced"), 4);
}

TEST(ClusterSimulatorTest, SamplingStillFindsTheLastDeviceWithRoom) {
  std::string rows;
  for (int i = 0; i < 201; ++i) rows += "0,4096,1000\n";
  const ClusterSimulation run = SimulateOrDie(rows.c_str(), 200, 1);
  EXPECT_EQ(run.placed, 200);
  EXPECT_EQ(run.rejected, 1);
}

TEST(ClusterSimulatorTest, ANodeIsNeverOvercommitted) {
  const ClusterSimulation run =
      SimulateOrDie("0,4096,50\n0,4096,50\n0,4096,50\n", 2, 3);
  EXPECT_EQ(run.placed, 2);
  EXPECT_EQ(run.rejected, 1);
}

TEST(ClusterSimulatorTest,
     AClientSeesItsOwnFreeAtOnceAndAnotherClientsAtTheNextReport) {
  constexpr char kRows[] = "0,4096,1000\n500,4096,1\n";
  // The first request is granted at 20 us, and freed at 1020 us.
  EXPECT_EQ(SimulateOrDie(kRows, 1, 1, absl::Seconds(1)).wait.max,
            microseconds(540));
  // The node reported at 10 us, and does so again 20 ms later.
  EXPECT_EQ(SimulateOrDie(kRows, 1, 2, absl::Seconds(1)).wait.max,
            microseconds(19540));
  EXPECT_EQ(SimulateOrDie(kRows, 1, 1, absl::Microseconds(100)).rejected, 1);
}

TEST(ClusterSimulatorTest, RefusesAClusterThatIsTooLarge) {
  EXPECT_THAT(CheckScenario({.nodes = 1'000'000, .placers = 1000}),
              test::StatusIs(absl::StatusCode::kInvalidArgument,
                             testing::HasSubstr("1000000 nodes")));
}

}  // namespace
}  // namespace berth::workload
