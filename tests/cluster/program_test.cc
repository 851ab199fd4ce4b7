// The berth program's commands for a cluster.

#include <csignal>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "cluster/rig.h"

namespace berth::test {
namespace {

using Json = nlohmann::json;
using Words = std::vector<std::string>;

class ProgramTest : public ClusterTest {
 protected:
  // The berth command line for `words`, connected to all the nodes.
  Words Command(Words words) const {
    words.insert(words.begin(), BERTH_PROGRAM);
    words.insert(words.end(), {"--connect", absl::StrJoin(addresses_, ","),
                               "--certs", authority_.folder(), "--timeout",
                               absl::FormatDuration(kLongTimeout)});
    return words;
  }

  static std::string Output(Child&& child, int status = 0) {
    std::string output = child.ReadAll();
    EXPECT_EQ(child.Wait(), status) << output;
    return output;
  }
  static std::string Refusal(Words words, int status) {
    return Output(Child(std::move(words), /*with_errors=*/true), status);
  }

  // Replays `trace` from two clients at once on three nodes, and checks the
  // results.
  void ExpectCleanReplays(const std::string& trace, const Words& flags,
                          const std::string& devices, int requests) {
    for (int i = 0; i < 3; ++i) Serve(devices);
    Words words = {"replay", trace, "--json"};
    words.insert(words.end(), flags.begin(), flags.end());
    Child clients[] = {Child(Command(words)), Child(Command(words))};
    // On a full cluster, one client may never get a turn on some device.
    std::vector<int> placed(6);
    for (Child& client : clients) {
      const Json result = Json::parse(Output(std::move(client)));
      EXPECT_EQ(result["placed"], requests);
      EXPECT_EQ(result["mismatches"], 0);
      EXPECT_GT(result["bytes_verified"], 0);
      ASSERT_EQ(result["devices"].size(), 6);
      for (size_t i = 0; i < 6; ++i) {
        EXPECT_EQ(result["devices"][i]["node"], addresses_[i / 2]);
        placed[i] += result["devices"][i]["placed"].get<int>();
      }
    }
    EXPECT_THAT(placed, testing::Each(testing::Gt(0)));
    const Cluster observer = Connect();
    EXPECT_TRUE(Eventually([&] { return BytesInUse(observer) == 0; }));
  }
};

TEST_F(ProgramTest, TwoClientsReplayTheAzureTraceOnThreeNodes) {
  constexpr char kAzure[] =
      BERTH_SHARED_DIR "/traces/azure-llm-2023/AzureLLMInferenceTrace_conv.csv";
  if (!std::filesystem::exists(kAzure)) GTEST_SKIP() << "no " << kAzure;
  // A cpu device takes minutes to zero the terabytes of the default.
  ExpectCleanReplays(
      kAzure,
      {"--bytes-per-token", "64", "--payload", "2KiB", "--clients", "4"},
      "cpu=2x16MiB", 19366);
}

TEST_F(ProgramTest, TwoClientsReplayATraceWithThreadsAndWaits) {
  const std::string path = authority_.folder() + "/trace.csv";
  std::ofstream trace(path);
  trace << "arrival_us,bytes,duration_us\n";
  for (int i = 0; i < 200; ++i)
    trace << i << "," << 9000 + 997 * i << ",5000\n";
  trace.close();
  ExpectCleanReplays(
      path,
      {"--payload", "all", "--clients", "2", "--speed", "1", "--wait", "inf"},
      "cpu=2x2MiB", 200);
}

TEST_F(ProgramTest, DevicesAndTopShowEveryNode) {
  AddNode("cpu=2x4MiB");
  AddNode("cpu=8MiB");
  const Cluster cluster = Connect();
  const Remote buffer = Allocate(cluster, 2 * kMiB, {.devices = {2}});

  const Json devices =
      Json::parse(Output(Child(Command({"devices", "--json"}))));
  EXPECT_EQ(devices["devices"][2]["node"], addresses_[1]);
  EXPECT_EQ(devices["devices"][2]["free_bytes"], 6 * kMiB);
  EXPECT_THAT(Output(Child(Command({"devices"}))), HasSubstr(addresses_[1]));
  const std::string view = Output(Child(Command({"top", "--count", "1"})));
  EXPECT_THAT(view, HasSubstr("2 of 2 nodes"));
  EXPECT_THAT(view, HasSubstr("25%"));
  EXPECT_THAT(view, testing::Not(HasSubstr("\x1b")));

  Child top(Command({"top", "--json", "--interval", "50ms"}));
  const auto next_shows = [&top](const char* where, const Json& value) {
    const Json frame = Json::parse(top.ReadLine());
    return frame.flatten()[where] == value;
  };
  EXPECT_TRUE(
      Eventually([&] { return next_shows("/nodes/1/devices/0/buffers", 1); }));
  nodes_[1].Shutdown();
  EXPECT_TRUE(Eventually([&] { return next_shows("/nodes/1/up", false); }));

  EXPECT_THAT(Refusal(Command({"devices"}), 1),
              testing::AllOf(HasSubstr(addresses_[0]), HasSubstr("refused")));
}

TEST_F(ProgramTest, TopShowsWhatANodeHasSpilled) {
  AddNode("cpu=8MiB");
  const Cluster cluster = Connect();
  const std::vector<std::string> top = Command({"top", "--count", "1"});
  EXPECT_THAT(Output(Child(top)), testing::Not(HasSubstr("spilled")));
  const Remote model =
      Allocate(cluster, 8 * kMiB, {.kind = AllocationKind::kSpillable});
  const Remote other = Allocate(cluster, 2 * kMiB);

  EXPECT_THAT(Output(Child(top)),
              testing::ContainsRegex("spillable +spilled.*0 +6 ?MiB +2 ?MiB"));
  const Json device = Json::parse(Output(Child(
      Command({"top", "--count", "1", "--json"}))))["nodes"][0]["devices"][0];
  EXPECT_EQ(device["spillable_bytes"], 6 * kMiB);
  EXPECT_EQ(device["spilled_bytes"], 2 * kMiB);
  EXPECT_GT(device["spill_moves_out"], 0);
}

TEST_F(ProgramTest, CertsMakesWhatServeNeedsAndServeEndsCleanly) {
  const std::string folder = authority_.folder() + "/new";
  EXPECT_THAT(Output(Child({BERTH_PROGRAM, "certs", folder})),
              HasSubstr("key.pem"));
  EXPECT_THAT(Refusal({BERTH_PROGRAM, "certs", folder}, 2),
              HasSubstr("exists"));

  Child server({BERTH_PROGRAM, "serve", "--devices", "cpu=1MiB", "--listen",
                ":0", "--certs", folder, "--json"});
  addresses_ = {Json::parse(server.ReadLine())["address"]};
  ExpectServes(Connect({.credentials = Credentials::In(folder)}));
  EXPECT_THAT(Refusal(Command({"devices"}), 1), HasSubstr("certificate"));
  server.Signal(SIGTERM);
  EXPECT_EQ(server.Wait(), 0);
}

TEST_F(ProgramTest, BadUsageIsStatusTwo) {
  const std::string certs = authority_.folder();
  const std::pair<Words, const char*> cases[] = {
      {{"serve", "--listen", ":0"}, "--certs"},
      {{"serve", "--listen", ":0", "--certs", certs + "/absent"}, "ca.pem"},
      {{"serve", "--listen", "7411", "--certs", certs}, "colon"},
      {{"serve", "--listen", ":0", "--certs", certs, "--lease", "5ms"}, "5ms"},
      {{"devices", "--connect", ":0"}, "--certs"},
      {{"devices", "--certs", certs}, "--connect"},
      {{"devices", "--connect", ":0,", "--certs", certs}, "empty"},
      {{"devices", "--connect", ":0,:0", "--certs", certs}, "twice"},
      {{"devices", "--connect", ":0", "--certs", certs, "--devices", "cpu"},
       "--devices"},
      {{"top", "--connect", ":0", "--certs", certs, "--interval", "0"},
       "--interval"},
      {{"simulate", "/dev/null", "--placers", "2"}, "--nodes"},
      {{"simulate", "/dev/null", "--nodes", "2", "--placers", "1,x"}, "\"x\""},
      {{"simulate", "/dev/null", "--nodes", "2", "--policy", "polling"},
       "polling"},
  };
  for (auto [words, text] : cases) {
    words.insert(words.begin(), BERTH_PROGRAM);
    EXPECT_THAT(Refusal(words, 2), HasSubstr(text));
  }
}

TEST_F(ProgramTest, EveryCommandsHelpHasAnExample) {
  for (const char* command :
       {"devices", "replay", "simulate", "generate", "certs", "serve", "top"}) {
    EXPECT_THAT(Output(Child({BERTH_PROGRAM, command, "--help"})),
                HasSubstr(std::string("Example:\n  berth ") + command));
  }
}

TEST_F(ProgramTest, SimulatesAThousandNodes) {
  const std::string trace = authority_.folder() + "/trace.csv";
  std::ofstream(trace) << Output(
      Child({BERTH_PROGRAM, "generate", "--requests", "300"}));
  Words words = {BERTH_PROGRAM, "simulate",  trace,         "--nodes",
                 "1000",        "--devices", "cpu=8x32MiB", "--placers",
                 "1,8",         "--policy",  "least-loaded"};
  EXPECT_THAT(Output(Child(words)), HasSubstr("1000 nodes"));
  words.emplace_back("--json");
  const Json runs = Json::parse(Output(Child(words)))["runs"];
  ASSERT_EQ(runs.size(), 2);
  EXPECT_EQ(runs[0]["retries"], 0);
  EXPECT_GT(runs[1]["retries"], 0);
  EXPECT_EQ(runs[1]["placed"], 300);
  words.back() = "--csv";
  EXPECT_THAT(Output(Child(words)), HasSubstr("\"least-loaded\",8,300,0,"));
}

}  // namespace
}  // namespace berth::test
