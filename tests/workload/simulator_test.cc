#include "workload/simulator.h"

#include <chrono>
#include <filesystem>
#include <sstream>
#include <stdexcept>
#include <string>

#include "berth/simulate.h"
#include "support/matchers.h"
#include "workload/generate.h"
#include "workload/read_text.h"
#include "workload/replay.h"

namespace berth::workload {
namespace {

using ::berth::test::StatusIs;
using ::std::chrono::microseconds;
using ::testing::DoubleEq;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
constexpr int16_t kRejected = PlacementOutcome::kRejected;
constexpr char kMooncake[] =
    BERTH_SHARED_DIR "/traces/mooncake/conversation_trace.jsonl";
constexpr char kAzure[] =
    BERTH_SHARED_DIR "/traces/azure-llm-2023/AzureLLMInferenceTrace_conv.csv";
constexpr char kAlibaba[] =
    BERTH_SHARED_DIR "/traces/alibaba-gpu-2023/openb_pod_list_default.csv";

absl::StatusOr<Simulation> TrySimulate(const Trace& trace, const char* name,
                                       const SimulateOptions& options,
                                       bool keep_timeline = false) {
  const PolicySetup setup = MakePolicySetup(name, 1).value();
  return RunSimulation(trace, *setup.policy,
                       {options, setup.polling, keep_timeline});
}

Simulation SimulateOrDie(const Trace& trace, const char* name,
                         const SimulateOptions& options) {
  return TrySimulate(trace, name, options).value();
}

Trace Generated() {
  std::ostringstream text;
  GenerateTrace({}, text);
  return ReadText(text.str()).value();
}

TEST(SimulatorTest, AveragesOverTime) {
  // The devices are (1/2, 0) full for 10 us, and then (1/2, 1/4) for 30 us.
  const Simulation run =
      SimulateOrDie(TraceOf("0,2048,40\n10,1024,30\n"), "least-loaded",
                    {.devices = "cpu=2x4KiB"});
  EXPECT_THAT(run.device_of, ElementsAre(0, 1));
  EXPECT_THAT(run.imbalance, DoubleEq((0.5 * 10 + 0.25 * 30) / 40));
  EXPECT_THAT(run.utilisation, DoubleEq((0.25 * 10 + 0.375 * 30) / 40));
}

TEST(SimulatorTest, FreesFirstAndRejectsWhatHasNoRoom) {
  const Simulation run =
      SimulateOrDie(TraceOf("0,4096,5\n4,1,1\n5,4096,0\n5,4096,1\n9,1e19,1\n"),
                    "least-loaded", {.devices = "cpu=4KiB"});
  EXPECT_THAT(run.device_of, ElementsAre(0, kRejected, 0, 0, kRejected));
  EXPECT_EQ(run.rejected, 2);
}

TEST(SimulatorTest, TheSnapshotDelayLengthensWaits) {
  const Trace trace = TraceOf("0,4096,10\n1,4096,10\n2,4096,10\n");
  SimulateOptions options = {.devices = "cpu=4KiB",
                             .wait = absl::Microseconds(15)};
  Simulation run = SimulateOrDie(trace, "least-loaded", options);
  EXPECT_THAT(run.device_of, ElementsAre(0, 0, kRejected));
  EXPECT_EQ(run.wait.p99, microseconds(9));

  options.snapshot_delay = absl::Microseconds(3);
  options.wait = absl::InfiniteDuration();
  run = SimulateOrDie(trace, "least-loaded", options);
  EXPECT_EQ(run.wait.median, microseconds(12));
  EXPECT_EQ(run.wait.p99, microseconds(24));
}

TEST(SimulatorTest, TheLoadFactorBringsArrivalsCloser) {
  const Trace trace = TraceOf("0,4096,10\n10,4096,10\n");
  EXPECT_EQ(SimulateOrDie(trace, "random", {"cpu=4KiB", 1}).rejected, 0);
  EXPECT_EQ(SimulateOrDie(trace, "random", {"cpu=4KiB", 2}).rejected, 1);
}

TEST(SimulatorTest, PollingOverfillsOneDeviceBeforeTryingTheNext) {
  const Trace trace = TraceOf("0,2048,1e6\n1,2048,1e6\n2,2048,1e6\n25e4,1,1\n");
  const Simulation run =
      SimulateOrDie(trace, "polling", {.devices = "cpu=3x4KiB"});
  EXPECT_THAT(run.device_of, ElementsAre(0, 0, 1, 2));
  EXPECT_EQ(run.first_choice_refused, 1);
}

TEST(SimulatorTest, CountsAffinityHits) {
  const Trace trace = ReadText(
                          "arrival_us,bytes,duration_us,affinity_key\n"
                          "0,1,9,a\n1,1,9,a\n2,1,9,b\n3,1,9,a\n4,1,9,\n")
                          .value();
  const Simulation run =
      SimulateOrDie(trace, "round-robin", {.devices = "cpu=2x4KiB"});
  EXPECT_EQ(run.affinity_repeats, 2);
  EXPECT_EQ(run.affinity_hits, 1);
}

TEST(SimulatorTest, AGroupNeedsDistinctGpus) {
  const Trace trace =
      ReadText("num_gpu,gpu_milli,creation_time,deletion_time\n2,1,0,1\n")
          .value();
  EXPECT_THAT(SimulateOrDie(trace, "best-fit", {"cpu=2x1GiB"}).buffers_on,
              ElementsAre(1, 1));
  EXPECT_EQ(
      SimulateOrDie(trace, "best-fit", {"cuda:0=1GiB,cuda:1=1GiB"}).placed, 1);
  EXPECT_EQ(SimulateOrDie(trace, "best-fit", {"cuda:0=2x1GiB"}).placed, 0);
}

TEST(SimulatorTest, IsRepeatableAndPlacesEveryWaitingRequest) {
  const Trace trace = Generated();
  const SimulateOptions options = {"cpu=4x64MiB", 1, absl::Milliseconds(5),
                                   absl::InfiniteDuration()};
  for (const char* name : {"two-choices", "least-fragmentation", "polling"}) {
    const Simulation run = SimulateOrDie(trace, name, options);
    EXPECT_EQ(run.rejected, 0) << name;
    EXPECT_GT(run.wait.max, Nanos::zero()) << name;
    EXPECT_EQ(run.device_of, SimulateOrDie(trace, name, options).device_of)
        << name;
  }
}

TEST(SimulatorTest, TheTimelineStaysSmallAndSpansTheRun) {
  ASSERT_OK_AND_ASSIGN(
      const Simulation run,
      TrySimulate(TraceOf("0,1024,4e15\n4e15,2048,4e15\n"), "random",
                  {"cpu=4KiB"}, /*keep_timeline=*/true));
  const auto& [step, samples] = run.timeline;
  ASSERT_GE(samples.size(), kTimelineSamples / 2);
  ASSERT_LE(samples.size(), kTimelineSamples);
  EXPECT_GE(step * std::ssize(samples), run.span);
  for (int i = 0; i < std::ssize(samples); ++i) {
    EXPECT_THAT(samples[i], ElementsAre(step * i < run.span / 2 ? 0.25 : 0.5));
  }
}

TEST(SimulatorTest, RefusesBadOptions) {
  const auto expect = [](const SimulateOptions& options, const char* cause) {
    EXPECT_THAT(TrySimulate(TraceOf("0,1,1\n9e15,1,1\n"), "random", options),
                StatusIs(kInvalid, HasSubstr(cause)));
  };
  expect({"auto"}, "needs a size");
  expect({"cuda"}, "needs a size");
  expect({"tpu=1GiB"}, "no back end");
  expect({"cpu=0"}, "size");
  expect({"cpu=256x1TiB"}, "128 TiB");
  expect({"cpu=256x1GiB,cpu=1GiB"}, "more than 256");
  expect({.load_factor = 0}, "load factor");
  expect({.load_factor = 0.5}, "292 years");
  expect({.wait = absl::Seconds(-1)}, "negative");
}

// Prefers the last device.
class OwnPolicy final : public Policy {
 public:
  double Score(const PlacementRequest& request,
               const Candidate& candidate) const override {
    if (request.tenant == "bad") throw std::runtime_error("no such tenant");
    return -candidate.device;
  }
};

TEST(SimulatorTest, TakesAUsersPolicyAndReportsItsFailure) {
  OwnPolicy policy;
  const std::string rows = "arrival_us,bytes,duration_us,tenant\n0,1,1,good\n";
  EXPECT_THAT(RunSimulation(*ReadText(rows), policy, {}).value().device_of,
              ElementsAre(7));
  EXPECT_THAT(RunSimulation(*ReadText(rows + "1,1,1,bad\n"), policy, {}),
              StatusIs(absl::StatusCode::kInternal,
                       "line 3: the placement policy threw: no such tenant"));
  EXPECT_THAT(Simulate("/no/such/trace", policy), StatusIs(kInvalid));
}

TEST(SimulatorTest, ThePublicFunctionReadsAlibaba) {
  if (!std::filesystem::exists(kAlibaba)) GTEST_SKIP() << "no " << kAlibaba;
  OwnPolicy policy;
  ASSERT_OK_AND_ASSIGN(const SimulateResult result,
                       Simulate(kAlibaba, policy, {"cpu=128x80000MiB"}));
  EXPECT_EQ(result.placed, 7064);
  EXPECT_EQ(result.left_out, 1088);
}

void ExpectReplayAgrees(const Trace& trace, const char* devices) {
  ASSERT_OK_AND_ASSIGN(
      const Service service,
      Service::Start({.devices = devices, .policy = "best-fit"}));
  ASSERT_OK_AND_ASSIGN(const ReplayReport live,
                       Replay(service, trace, {.payload_bytes = 4096}));
  const Simulation model =
      SimulateOrDie(trace, "best-fit", {.devices = devices});
  for (size_t i = 0; i < trace.requests.size(); ++i) {
    ASSERT_EQ(live.device_of[i], model.device_of[i]) << "request " << i;
  }
  EXPECT_GT(live.placed, 0);
  EXPECT_EQ(live.imbalance, model.imbalance);
}

TEST(SimulatorTest, DecidesAsTheServiceDoes) {
  ExpectReplayAgrees(Generated(), "cpu=4x128MiB");
}

TEST(SimulatorTest, BalancedRefusesAboutAsFewAsBestFit) {
  for (const auto& [path, devices] :
       {std::pair<const char*, const char*>{kAzure, "cpu=8x1280MiB"},
        {kAlibaba, "cpu=48x80000MiB"},
        {kMooncake, "cpu=8x24GiB"},
        {kMooncake, "cpu=8x16GiB"}}) {
    if (!std::filesystem::exists(path)) GTEST_SKIP() << "no " << path;
    ASSERT_OK_AND_ASSIGN(const Trace trace, ReadTraceFile(path));
    EXPECT_LE(SimulateOrDie(trace, "balanced", {devices}).rejected,
              SimulateOrDie(trace, "best-fit", {devices}).rejected * 6 / 5 + 5)
        << devices;
  }
}

TEST(SimulatorTest, BalancedSpreadsAsLeastLoadedWhenThereIsRoom) {
  for (const auto& [path, devices] :
       {std::pair<const char*, const char*>{kAzure, "cpu=8x4GiB"},
        {kMooncake, "cpu=8x48GiB"}}) {
    if (!std::filesystem::exists(path)) GTEST_SKIP() << "no " << path;
    ASSERT_OK_AND_ASSIGN(const Trace trace, ReadTraceFile(path));
    EXPECT_LE(SimulateOrDie(trace, "balanced", {devices}).imbalance,
              1.05 * SimulateOrDie(trace, "least-loaded", {devices}).imbalance)
        << devices;
  }
}

class MooncakeTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(kMooncake)) GTEST_SKIP() << "no " << kMooncake;
    ASSERT_OK_AND_ASSIGN(trace, ReadTraceFile(kMooncake));
  }

  Trace trace;
};

TEST_F(MooncakeTest, SimulationDecidesAsTheServiceDoes) {
  ExpectReplayAgrees(trace, "cpu=8x24GiB");
}

TEST_F(MooncakeTest, LeastLoadedBeatsPolling) {
  for (const int delay : {0, 1}) {
    SCOPED_TRACE(delay);
    const SimulateOptions options = {.devices = "cpu=8x24GiB",
                                     .snapshot_delay = absl::Seconds(delay)};
    const Simulation ours = SimulateOrDie(trace, "least-loaded", options);
    const Simulation baseline = SimulateOrDie(trace, "polling", options);
    EXPECT_GT(ours.placed, 0);
    EXPECT_GT(baseline.imbalance, 0);
    EXPECT_LE(ours.imbalance, 0.65 * baseline.imbalance);
    EXPECT_LE(10 * ours.first_choice_refused, baseline.first_choice_refused);
  }
}

}  // namespace
}  // namespace berth::workload
