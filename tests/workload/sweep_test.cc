#include <filesystem>
#include <fstream>
#include <iterator>
#include <memory>
#include <string>
#include <vector>

#include "berth/simulate.h"
#include "support/matchers.h"
#include "support/scratch_folder.h"

namespace berth {
namespace {

using test::StatusIs;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

// Takes the last device, and notes the time of each load that it is shown.
class LastDevice final : public Policy {
 public:
  explicit LastDevice(std::vector<double>& times) : times_(times) {}

  double Score(const PlacementRequest&, const Candidate&) const override {
    return 0;
  }
  int Choose(const PlacementRequest&,
             std::span<const Candidate> candidates) override {
    times_.push_back(absl::ToDoubleSeconds(candidates.back().load->taken_at -
                                           absl::UnixEpoch()));
    return candidates.back().device;
  }

 private:
  std::vector<double>& times_;
};

class PolicySweepTest : public testing::Test {
 protected:
  std::string Path(const char* name) const {
    return std::filesystem::path(trace_).parent_path() / name;
  }
  std::string Read(const char* name) const {
    std::ifstream file(Path(name));
    return {std::istreambuf_iterator<char>(file), {}};
  }

  test::ScratchFolder folder_;
  // The second request waits a second for the first, on a single device.
  std::string trace_ = folder_.Write(
      "trace.csv",
      "arrival_us,bytes,duration_us\n0,4096,3000000\n2000000,4096,1000000\n");
  std::vector<double> times_;
  SweepPolicy own_ = {"<mine>", [this](uint64_t) {
                        return std::make_shared<LastDevice>(times_);
                      }};
};

TEST_F(PolicySweepTest, GivesARowForEachCombination) {
  const auto rows = Sweep(trace_, {own_, {"polling"}},
                          {.devices = "cpu=4KiB",
                           .waits = {absl::ZeroDuration(), absl::Seconds(5)},
                           .seeds = {1, 2}})
                        .value();
  ASSERT_EQ(rows.size(), 8);
  for (size_t i = 0; i < rows.size(); ++i) {
    EXPECT_EQ(rows[i].policy, i % 2 == 0 ? "<mine>" : "polling");
    EXPECT_EQ(rows[i].seed, 1 + i / 2 % 2);
    EXPECT_EQ(rows[i].options.wait, absl::Seconds(i < 4 ? 0 : 5));
    EXPECT_EQ(rows[i].result.rejected, i < 4 ? 1 : 0);
    EXPECT_EQ(rows[i].result.trace_span, absl::Seconds(2));
  }
}

TEST_F(PolicySweepTest, APolicySeesTheSimulatedTime) {
  ASSERT_TRUE(Sweep(trace_, {own_},
                    {.snapshot_delays = {absl::ZeroDuration(),
                                         absl::Milliseconds(500)}})
                  .ok());
  EXPECT_THAT(times_, ElementsAre(0, 2, 0, 1.5));
}

TEST_F(PolicySweepTest, WritesDecisionsAndTimelinesWithTheirSettings) {
  ASSERT_TRUE(Sweep(trace_, {{"balanced"}},
                    {.devices = "cpu=4KiB",
                     .waits = {absl::ZeroDuration(), absl::Seconds(5)},
                     .timeline_path = Path("timeline.csv"),
                     .decisions_path = Path("decisions.csv")})
                  .ok());
  EXPECT_EQ(Read("decisions.csv"),
            "policy,devices,load_factor,snapshot_delay_seconds,wait_seconds,"
            "seed,request,line,arrival_seconds,bytes,device,waited_seconds\n"
            "\"balanced\",\"cpu=4KiB\",1,0,0,1,0,2,0,4096,0,0\n"
            "\"balanced\",\"cpu=4KiB\",1,0,0,1,1,3,2,4096,,\n"
            "\"balanced\",\"cpu=4KiB\",1,0,5,1,0,2,0,4096,0,0\n"
            "\"balanced\",\"cpu=4KiB\",1,0,5,1,1,3,2,4096,0,1\n");
  EXPECT_THAT(
      Read("timeline.csv"),
      AllOf(HasSubstr("seed,time_seconds,device,utilisation\n"),
            HasSubstr(",1,0,0,1,0,0,1\n"), HasSubstr(",1,0,5,1,0,0,1\n")));
}

TEST_F(PolicySweepTest, TheReportHasCurvesAndAHeatMapForEachPolicy) {
  ASSERT_TRUE(Sweep(trace_, {own_, {"random"}},
                    {.load_factors = {2, 1},
                     .seeds = {1, 2},
                     .report_path = Path("page.html")})
                  .ok());
  const std::string page = Read("page.html");
  EXPECT_THAT(page, AllOf(HasSubstr("rejected_by_imbalance.svg"),
                          HasSubstr("rejected_by_load_factor.svg"),
                          HasSubstr("<polygon"), HasSubstr("memory_random.svg"),
                          HasSubstr("memory_&lt;mine&gt;.svg"),
                          Not(HasSubstr("<mine>")), Not(HasSubstr("nan"))));
}

TEST_F(PolicySweepTest, RefusesBadSettingsBeforeItRuns) {
  const auto refused = [](const char* cause) {
    return StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr(cause));
  };
  EXPECT_THAT(Sweep(trace_, {own_}, {.seeds = {}}), refused("0 runs"));
  EXPECT_THAT(Sweep(trace_, {own_}, {.seeds = std::vector<uint64_t>(100'001)}),
              refused("100001 runs"));
  EXPECT_THAT(Sweep(trace_, {own_}, {.load_factors = {1, 0}}),
              refused("above 0"));
  EXPECT_THAT(Sweep(trace_, {own_}, {.load_factors = {1, 1}}),
              refused("twice"));
  EXPECT_THAT(Sweep(trace_, {own_}, {.decisions_path = trace_}),
              refused("overwrite"));
  EXPECT_THAT(Sweep(trace_, {own_},
                    {.report_path = Path("a"), .timeline_path = Path("./a")}),
              refused("two outputs"));
  EXPECT_THAT(times_, ElementsAre());
}

}  // namespace
}  // namespace berth
