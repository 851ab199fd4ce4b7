// Metrics, the log and the recorder.

#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "berth/log.h"
#include "berth/metrics.h"
#include "berth/policy.h"
#include "berth/recorder.h"
#include "berth/simulate.h"
#include "interop/prometheus_writer.h"
#include "support/service_test.h"

namespace berth::test {
namespace {

class ObservabilityTest : public ServiceTest {
 protected:
  // The value of the sample berth_<series> on the metrics page.
  double Sample(const std::string& series) {
    const std::string page = PrometheusMetrics(service());
    const size_t at = page.find("\nberth_" + series + " ");
    if (at == std::string::npos) throw std::runtime_error("no " + series);
    return std::stod(page.substr(at + series.size() + 8, 32));
  }

  void TearDown() override {
    SetLogSink(nullptr);
    std::filesystem::remove(path_);
  }

  const std::string path_ =
      absl::StrCat(testing::TempDir(), "berth-trace-", getpid(), ".csv");
};

TEST_F(ObservabilityTest, EachTenantHasSeriesUpToALimit) {
  StartWith({.devices = "cpu=2x16MiB", .tenant_quotas = {{"search", kMiB}}});
  std::vector<DeviceRef<char>> held = {
      Must(service().Allocate<char>(kMiB, {.tenant = "search"}))};
  EXPECT_FALSE(
      service()
          .Allocate<char>(1, {.wait = absl::Nanoseconds(1), .tenant = "search"})
          .Get()
          .ok());
  held.push_back(Must(service().Allocate<char>(256, {.tenant = "a\"\n\xFF"})));
  EXPECT_EQ(Sample(R"(tenant_bytes{tenant="search"})"), kMiB);
  EXPECT_EQ(Sample(R"(tenant_quota_bytes{tenant="search"})"), kMiB);
  EXPECT_EQ(Sample(R"(tenant_waits_total{tenant="search"})"), 1);
  EXPECT_EQ(Sample(R"(tenant_refusals_total{tenant="search"})"), 1);
  EXPECT_EQ(PrometheusMetrics(service()).find('\xFF'), std::string::npos);

  for (int i = 0; i < 1500; ++i)
    held.push_back(
        Must(service().Allocate<char>(256, {.tenant = absl::StrCat(i)})));
  const std::vector<std::string> parts = absl::StrSplit(
      PrometheusMetrics(service()), "\nberth_tenant_bytes{tenant=");
  EXPECT_EQ(parts.size(), 1 + 1000);
  EXPECT_GE(Sample(R"(tenant_bytes{unlisted="true"})"), 500 * 256);
}

TEST_F(ObservabilityTest, OutOfMemoryNamesTheHoldersThatTheCallerMayKnowOf) {
  StartWith({.devices = "cpu=8MiB"});
  const auto index = Must(service().Allocate<char>(
      4 * kMiB, {.tenant = "search", .label = "index"}));
  const auto model = Must(
      service().Allocate<char>(3 * kMiB, {.tenant = "ads", .label = "model"}));
  EXPECT_THAT(
      service().Allocate<char>(2 * kMiB).Get(),
      StatusIs(
          Code::kResourceExhausted,
          HasSubstr(
              R"(tenant "search" holds 4 MiB (4 MiB in "index"), tenant "ads")")));
  EXPECT_THAT(device().Allocate<char>(2 * kMiB, {.tenant = "ads"}).Get(),
              StatusIs(Code::kResourceExhausted,
                       testing::AllOf(HasSubstr("other tenants hold 4 MiB"),
                                      testing::Not(HasSubstr("search")))));
}

TEST_F(ObservabilityTest, MetricsCountWhatWasDone) {
  StartWith({.devices = "cpu=2x16MiB"});
  const DeviceRef<uint8_t> buffer = OnDevice(4096, 1);
  const PinnedBuf<uint8_t> host = Pinned(4096);
  ASSERT_OK(service()
                .CopyMany(CopyList()
                              .Add(buffer.Slice(0, 10), host.Slice(0, 10))
                              .Add(buffer.Slice(20, 10), host.Slice(20, 10))
                              .Add(buffer.Slice(40, 10), host.Slice(40, 10)))
                .Get());
  Download(buffer);

  EXPECT_EQ(
      Sample(
          R"(copied_bytes_total{device="1",direction="upload",route="dma"})"),
      30);
  EXPECT_EQ(
      Sample(
          R"(copied_bytes_total{device="1",direction="download",route="dma"})"),
      4096);
  EXPECT_EQ(Sample(R"(staged_bytes_total{device="1"})"), 4096);
  EXPECT_EQ(Sample(R"(batch_pieces_bucket{device="1",le="2"})"), 1);
  EXPECT_EQ(Sample(R"(batch_pieces_bucket{device="1",le="4"})"), 2);
  EXPECT_EQ(Sample(R"(batch_pieces_sum{device="1"})"), 4);
  EXPECT_EQ(Sample(R"(copy_latency_seconds_bucket{device="1",le="+Inf"})"), 2);
  EXPECT_GT(Sample(R"(copy_latency_seconds_sum{device="1"})"), 0);
  EXPECT_EQ(Sample(R"(copy_latency_seconds_count{device="0"})"), 0);
  EXPECT_EQ(Sample(R"(allocation_latency_seconds_count{device="1"})"), 1);
  EXPECT_EQ(Sample(R"(memory_free_bytes{device="1"})"), 16 * kMiB - 4096);
  EXPECT_EQ(Sample(R"(buffers{device="pinned"})"), 1);
}

TEST_F(ObservabilityTest, EachRefusalIsCountedOnceUnderItsReason) {
  StartWith({.devices = "cpu=2x16MiB", .max_waiting_requests = 1});
  const DeviceRef<uint8_t> all = OnDevice(16 * kMiB);
  ASSERT_OK(service().Drain(1).Get());
  EXPECT_FALSE(device(1).Allocate<int>(1).Get().ok());
  EXPECT_FALSE(service().Allocate<int>(1).Get().ok());
  EXPECT_FALSE(
      service()
          .AllocateGroup<int>(std::array<size_t, 2>{1, 1}, Spread::kOneDevice)
          .Get()
          .ok());
  EXPECT_FALSE(service().Copy(all, Pinned(1)).Get().ok());
  auto waiter = service().Allocate<int>(1, {.wait = kLongWait});
  EXPECT_FALSE(service().Allocate<int>(1, {.wait = kLongWait}).Get().ok());
  EXPECT_EQ(Sample(R"(pending_allocations{memory="device",may_wait="true"})"),
            1);
  EXPECT_EQ(Sample(R"(device_health{device="1",state="draining"})"), 1);
  service().Shutdown();
  EXPECT_FALSE(device().Stats().Get().ok());

  for (const auto& [reason, count] :
       std::map<std::string, int>{{"draining", 1},
                                  {"no_memory", 2},
                                  {"invalid", 1},
                                  {"queue_full", 1},
                                  {"cancelled", 1},
                                  {"shut_down", 1},
                                  {"other", 0}}) {
    EXPECT_EQ(Sample("refusals_total{reason=\"" + reason + "\"}"), count)
        << reason;
  }
}

TEST_F(ObservabilityTest, AFailureThatNobodyReadsIsLoggedAndCounted) {
  std::vector<std::string> lines;
  SetLogSink([&](LogLevel /*level*/, std::string_view line) {
    lines.emplace_back(line);
  });
  StartWith({.devices = "cpu=16MiB"});
  const DeviceRef<uint8_t> all = OnDevice(16 * kMiB);
  // These succeed, are read, or end as their caller asked.
  service().Fill(all.Slice(0, 1), 0).Detach();
  EXPECT_FALSE(service().Copy(all, Pinned(1)).Get().ok());
  service().Allocate<int>(1, {.wait = kLongWait}).Cancel();

  service().Copy(all, Pinned(2)).Detach();
  EXPECT_EQ(Sample("unread_failures_total"), 1);
  service().Allocate<int>(1, {.wait = absl::Milliseconds(20)}).Detach();
  EXPECT_TRUE(Eventually([&] { return Sample("unread_failures_total") == 2; }));
  Future<void> outlives_service = service().Copy(all, Pinned(3));
  DestroyService();
  outlives_service = {};
  EXPECT_THAT(lines, testing::ElementsAre(HasSubstr("INVALID_ARGUMENT"),
                                          HasSubstr("DEADLINE_EXCEEDED"),
                                          HasSubstr("INVALID_ARGUMENT")));
}

TEST_F(ObservabilityTest, AFloodOfUnreadFailuresIsCountedButNotAllLogged) {
  int lines = 0;
  SetLogSink([&](LogLevel /*level*/, std::string_view /*line*/) { ++lines; });
  StartWith({.devices = "cpu=16MiB"});
  for (int i = 0; i < 5000; ++i) service().Fill(DeviceRef<int>(), 0).Detach();
  EXPECT_EQ(Sample("unread_failures_total"), 5000);
  EXPECT_THAT(lines, AllOf(testing::Gt(0), testing::Lt(1000)));
}

TEST_F(ObservabilityTest, LabelValuesAreEscaped) {
  internal::PrometheusWriter page;
  page.Begin("x", "gauge", "Help.");
  page.Add({{"name", "a\"} 1\nb\\"}}, 2);
  EXPECT_THAT(std::move(page).Take(),
              testing::EndsWith("gauge\n"
                                R"(berth_x{name="a\"} 1\nb\\"} 2)"
                                "\n"));
}

TEST_F(ObservabilityTest, TheSinkGetsTheLogAsSingleLines) {
  std::vector<std::pair<LogLevel, std::string>> log;
  SetLogSink([&](LogLevel level, std::string_view message) {
    log.emplace_back(level, message);
    throw std::runtime_error("from the sink");
  });
  StartWith({.devices = "cpu=16MiB"});
  device().Synchronize().Then(
      [](const absl::Status&) { throw std::runtime_error("two\nlines"); });
  service().Shutdown();
  EXPECT_THAT(log, testing::ElementsAre(std::pair(
                       LogLevel::kWarning, "a callback threw: two lines")));
}

TEST_F(ObservabilityTest, ARecordingCanBeSimulated) {
  StartWith({.devices = "cpu=16MiB"});
  Recorder recorder = Must(Recorder::Start(service(), path_));
  EXPECT_THAT(Recorder::Start(service(), path_ + "2"),
              StatusIs(Code::kAlreadyExists));
  Must(service().Allocate<uint8_t>(
      100, {.affinity_key = 7, .priority = -2, .tenant = "=a,\"b\"\n"}));
  Must(service().Allocate<uint8_t>(0, {.tenant = std::string(256, ' ')}));
  const absl::Time began = absl::Now();
  const auto live =
      Must(service().Allocate<uint8_t>(10 * kMiB, {.tenant = "équipe a"}));
  EXPECT_FALSE(service().Allocate<uint8_t>(9 * kMiB).Get().ok());
  // A simulation grants `live` without delay, so it would end that much sooner.
  // Keep it long enough to still overlap the refused request.
  absl::SleepFor(absl::Now() - began);
  Pinned(1);
  EXPECT_EQ(Must(recorder.Stop()), 4);
  EXPECT_THAT(recorder.Stop(), StatusIs(Code::kFailedPrecondition));

  std::stringstream text;
  text << std::ifstream(path_).rdbuf();
  EXPECT_THAT(text.str(),
              AllOf(testing::StartsWith("arrival_us,bytes,duration_us,"),
                    HasSubstr(",%3Da%2C%22b%22%0A,7,-2,freed,\n"),
                    testing::ContainsRegex(
                        ",10485760,[0-9.]+,équipe a,,0,live,(yes)?\n"),
                    testing::ContainsRegex(
                        ",9437184,[0-9.]*[1-9][0-9.]*,,,0,refused,(yes)?\n")));
  const auto policy = Must(MakePolicy("least-loaded"));
  EXPECT_EQ(Must(Simulate(path_, *policy, {.devices = "cpu=16MiB"})).rejected,
            1);
  EXPECT_EQ(Must(Simulate(path_, *policy, {.devices = "cpu=2x16MiB"})).placed,
            4);

  EXPECT_THAT(Recorder::Start(service(), path_),
              StatusIs(Code::kAlreadyExists, HasSubstr(path_)));
  EXPECT_THAT(Recorder::Start(service(), path_ + "/in/a/file"),
              StatusIs(Code::kInvalidArgument));
}

TEST_F(ObservabilityTest, ARecordingIsIncompleteUntilItIsStopped) {
  StartWith({.devices = "cpu=16MiB"});
  std::string log;
  SetLogSink([&](LogLevel, std::string_view line) { log += line; });
  const auto policy = Must(MakePolicy("least-loaded"));
  Recorder recorder = Must(Recorder::Start(service(), path_));
  const DeviceRef<uint8_t> live = OnDevice(8 * kMiB);
  EXPECT_THAT(Simulate(path_, *policy),
              StatusIs(Code::kInvalidArgument, HasSubstr("incomplete")));

  OnDevice(100);
  absl::StatusOr<SimulateResult> early;
  const absl::Time deadline = absl::Now() + kLongWait;
  while (!early.ok() && absl::Now() < deadline)
    early = Simulate(path_, *policy);
  ASSERT_OK(early);
  EXPECT_EQ(early->placed, 1);
  EXPECT_TRUE(early->incomplete);
  EXPECT_THAT(std::exchange(log, ""), HasSubstr("incomplete"));

  ASSERT_OK(recorder.Stop());
  const SimulateResult whole = Must(Simulate(path_, *policy));
  EXPECT_EQ(whole.placed, 2);
  EXPECT_FALSE(whole.incomplete);
  EXPECT_EQ(log, "");
}

// Users keep recordings, so every release must read this format.
TEST_F(ObservabilityTest, ARecordingInTheFirstFormatCountsAsComplete) {
  std::ofstream(path_)
      << "arrival_us,bytes,duration_us,tenant,affinity_key,priority,outcome\n"
         "30.250,4096,1.000,search,7,-2,freed\n"
         "20.000,8192,0.000,,,0,refused\n"
         "1.001,100,900.125,%3Da,7,0,live\n";
  const SimulateResult result =
      Must(Simulate(path_, *Must(MakePolicy("affinity"))));
  EXPECT_EQ(result.placed, 3);
  EXPECT_EQ(result.affinity_hits, 1);
  EXPECT_FALSE(result.incomplete);
}

}  // namespace
}  // namespace berth::test
