#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "cli/run_berth.h"
#include "support/checkpoint_files.h"

namespace berth::cli {
namespace {

using Json = nlohmann::json;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;
using ::testing::Not;

constexpr uint64_t kGiB = uint64_t{1} << 30;
constexpr const char* kSmallTrace =
    "arrival_us,bytes,duration_us\n0,1000000,10\n5,300,10\n";

Json JsonOf(const ProgramResult& outcome) {
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return Json::parse(outcome.out);
}

void ExpectFailure(const ProgramResult& outcome, int status,
                   const std::string& cause) {
  EXPECT_EQ(outcome.status, status) << outcome.err;
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(outcome.err,
              AllOf(MatchesRegex("berth: [^\n]+\n"), HasSubstr(cause)));
}

TEST(ProgramTest, PrintsItsVersion) {
  const ProgramResult outcome = RunBerth({"--version"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.out, "berth " BERTH_VERSION "\n");
}

TEST(ProgramTest, EachHelpHasAnExample) {
  EXPECT_THAT(RunBerth({"--help"}).out, HasSubstr("Example:"));
  for (const std::string command : {"devices", "replay", "simulate", "generate",
                                    "bench", "load", "certs", "serve", "top"}) {
    const ProgramResult outcome = RunBerth({command, "--help"});
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.out, HasSubstr("Example:\n  berth " + command));
  }
}

TEST(ProgramTest, BadUsageGetsOneLineAndStatus2) {
  ExpectFailure(RunBerth({}), 2, "a command is required");
  ExpectFailure(RunBerth({"repaly"}), 2, "unknown command \"repaly\"");
  ExpectFailure(RunBerth({"replay"}), 2, "TRACE is required");
  ExpectFailure(RunBerth({"replay", "a", "b\nc"}), 2, "\"b\\nc\"");
  ExpectFailure(RunBerth({"replay", "-", "--payload", "lots"}), 2, "--payload");
  ExpectFailure(RunBerth({"replay", "-", "--block-tokens", "0"}), 2, "from 1");
  ExpectFailure(RunBerth({"generate", "--seed=-1"}), 2, "negative");
  ExpectFailure(RunBerth({"devices", "--jsn"}), 2, "berth devices --help");
  ExpectFailure(RunBerth({"devices", "--devices", "cpu=4xlots"}), 2, "lots");
  ExpectFailure(RunBerth({"devices", "--devices=cpu=1GiB", "--policy=psychic"}),
                2, "psychic");
}

TEST(ProgramTest, FailsIfItCannotWriteItsResult) {
  const RunOptions full = {.input = kSmallTrace, .out_path = "/dev/full"};
  for (const std::vector<std::string>& arguments :
       {std::vector<std::string>{"--version"},
        {"generate"},
        {"devices", "--devices=cpu=1GiB"},
        {"replay", "-", "--devices=cpu=1GiB"}}) {
    ExpectFailure(RunBerth(arguments, full), 1, "standard output: No space");
  }
}

TEST(DevicesTest, PrintsATable) {
  const ProgramResult outcome =
      RunBerth({"devices", "--devices=cpu=1GiB,cpu=2GiB"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
  EXPECT_THAT(outcome.out, ContainsRegex("1  cpu.* 2 GiB +2 GiB .* healthy"));
  EXPECT_THAT(outcome.out, ContainsRegex("host_addressable +all"));
  EXPECT_THAT(outcome.out, ContainsRegex("cpu +cpu +DRAM +1 +yes"));
}

TEST(DevicesTest, PrintsJson) {
  const Json devices = JsonOf(
      RunBerth({"devices", "--devices=cpu=3x1GiB", "--json"}))["devices"];
  ASSERT_EQ(devices.size(), 3);
  EXPECT_EQ(devices[2].at("index"), 2);
  EXPECT_EQ(devices[2].at("backend"), "cpu");
  EXPECT_EQ(devices[2].at("free_bytes"), kGiB);
  EXPECT_EQ(devices[2].at("capabilities").at("host_addressable"), true);
  EXPECT_EQ(devices[2].at("dtypes").at("complex128"), "native");
}

TEST(DevicesTest, AutoSaysWhyItTookTheCpu) {
  const ProgramResult outcome = RunBerth(
      {"devices", "--json"}, {.environment = {"CUDA_VISIBLE_DEVICES="}});
  const Json result = JsonOf(outcome);
  EXPECT_EQ(result.at("devices").at(0).at("backend"), "cpu");
  EXPECT_THAT(result.at("fallback_reason").get<std::string>(),
              testing::StartsWith(
                  result.at("backends").at(0).at("reason").get<std::string>()));
  EXPECT_EQ(outcome.err, "berth: using the cpu back end: " +
                             result.at("fallback_reason").get<std::string>() +
                             "\n");
}

#ifdef BERTH_FAKE_CUDA_DIR
TEST(DevicesTest, SaysWhyAFeatureIsOff) {
  const auto run = [](const std::string& disabled, const std::string& flag) {
    return RunBerth({"devices", flag},
                    {.environment = {"LD_LIBRARY_PATH=" BERTH_FAKE_CUDA_DIR,
                                     "BERTH_CUDA_DISABLE=" + disabled}});
  };
  const Json can =
      JsonOf(run("graphs", "--json")).at("devices").at(0).at("capabilities");
  EXPECT_EQ(can.at("graphs"), false);
  EXPECT_EQ(can.at("off_reasons").at("graphs"), "BERTH_CUDA_DISABLE lists it");
  EXPECT_FALSE(can.at("off_reasons").contains("copy_kernel"));
  EXPECT_THAT(run("graphs", "--devices=cuda").out,
              ContainsRegex("graphs +all +BERTH_CUDA_DISABLE lists it"));

  const ProgramResult typo = run("grpahs", "--json");
  EXPECT_EQ(typo.status, 2);
  EXPECT_THAT(typo.err, ContainsRegex("grpahs.*graphs"));
}
#endif

TEST(BenchTest, TimesAndChecksEachPatternOnEachDevice) {
  const Json result =
      JsonOf(RunBerth({"bench", "--devices=cpu=2x64MiB", "--json",
                       "--bulk=1MiB", "--small=16KiB", "--repeats=1"}));
  ASSERT_EQ(result.at("devices").size(), 2);
  uint64_t bytes = 0;
  for (const Json& device : result.at("devices")) {
    // Four patterns, two kinds of memory and two directions.
    EXPECT_EQ(device.at("transfers").size(), 16);
    for (const Json& row : device.at("transfers")) {
      EXPECT_EQ(row.at("copy_bytes"),
                row.at("pattern") == "bulk" ? 1 << 20 : 16 << 10);
      EXPECT_GT(row.at("bytes_per_second"), 0);
      bytes += row.at("copies").get<uint64_t>() *
               row.at("copy_bytes").get<uint64_t>();
    }
  }
  EXPECT_GE(result.at("bytes_verified"), bytes);
}

TEST(BenchTest, RefusesSizesThatCannotWork) {
  ExpectFailure(RunBerth({"bench", "--devices=cpu=64MiB"}), 2,
                "--bulk is 128 MiB, and device 0 has 64 MiB");
  ExpectFailure(RunBerth({"bench", "--small=0"}), 2, "--small is 0 B");
  ExpectFailure(RunBerth({"bench", "--repeats=0"}), 2, "from 1 to 1000");
}

TEST(ReplayTest, ReplaysAGeneratedTraceFromStandardInput) {
  const ProgramResult outcome =
      RunBerth({"replay", "-", "--devices=cpu=4x1GiB"},
               {.input = RunBerth({"generate"}).out});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
  EXPECT_THAT(outcome.out,
              AllOf(HasSubstr("2000 placed, 0 rejected"),
                    HasSubstr("125 MiB, mismatches: 0"),
                    ContainsRegex("3  cpu.* [1-9][0-9]+ .* 1 GiB\n$")));
}

TEST(ReplayTest, VerifiesAsMuchAsPayloadSays) {
  const auto verified = [](const std::string& payload) {
    return JsonOf(RunBerth(
        {"replay", "-", "--devices=cpu=1GiB", "--json", "--payload", payload},
        {.input = kSmallTrace}))["bytes_verified"];
  };
  EXPECT_EQ(verified("0"), 0);
  EXPECT_EQ(verified("1"), 2);
  EXPECT_EQ(verified("1KiB"), 1024 + 300);
  EXPECT_EQ(verified("all"), 1000300);
}

TEST(ReplayTest, TakesTheTokenAssumptionsFromFlags) {
  // Only with these token times does the first request end before the second.
  const Json result = JsonOf(RunBerth(
      {"replay", "-", "--devices=cpu=1GiB", "--json", "--bytes-per-token=1KiB",
       "--block-tokens=100", "--input-token-us=0.5", "--output-token-us=99"},
      {.input = R"({"timestamp": 0, "input_length": 20, "output_length": 10}
                   {"timestamp": 1, "input_length": 20, "output_length": 10})"}));
  EXPECT_EQ(result.at("bytes_requested"), 200 * 1024);
  EXPECT_EQ(result.at("peak_live_bytes"), 100 * 1024);
}

TEST(ReplayTest, ABadTraceGetsOneLineAndStatus2) {
  const ScratchFolder folder;
  const std::string path =
      folder.Write("bad.csv", std::string(kSmallTrace) + "6,many,1\n");
  ExpectFailure(RunBerth({"replay", path}), 2, path + ":4: bytes \"many\"");
  ExpectFailure(RunBerth({"replay", "-"}), 2, "<stdin>:1: the trace is empty");
  ExpectFailure(RunBerth({"replay", path + "\n"}), 2, "\\x0a: cannot open");
}

TEST(ReplayTest, SaysThatItSkippedATitle) {
  const ProgramResult outcome =
      RunBerth({"replay", "-", "--devices=cpu=1GiB"},
               {.input = std::string("Monday\n") + kSmallTrace});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("skipped 1 line"));
}

TEST(ReplayTest, EscapesAnyPathInJson) {
  const ScratchFolder folder;
  const std::string path = folder.Write("é \"\\\n\xFF.csv", kSmallTrace);
  const Json result =
      JsonOf(RunBerth({"replay", path, "--devices=cpu=1GiB", "--json"}));
  EXPECT_THAT(result.at("trace").get<std::string>(),
              EndsWith("é \"\\\n\uFFFD.csv"));
}

// What a successful run writes to standard error if that is a terminal. Unset
// if this machine has no pseudo-terminals.
std::optional<std::string> ShownOnATerminal(
    const std::vector<std::string>& arguments, const std::string& input = "") {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
  if (terminal < 0) return std::nullopt;
  EXPECT_EQ(unlockpt(terminal), 0);
  JsonOf(RunBerth(arguments, {.input = input, .err_path = ptsname(terminal)}));
  std::string shown;
  std::array<char, 256> chunk;
  for (ssize_t n; (n = read(terminal, chunk.data(), chunk.size())) > 0;) {
    shown.append(chunk.data(), n);
  }
  close(terminal);
  return shown;
}

TEST(ReplayTest, ShowsProgressOnATerminal) {
  const auto shown = ShownOnATerminal(
      {"replay", "-", "--devices=cpu=1GiB", "--json"}, kSmallTrace);
  if (!shown) GTEST_SKIP() << "this machine has no pseudo-terminals";
  EXPECT_THAT(*shown, ContainsRegex(" 50%.*100%\r +\r$"));
}

TEST(ReplayTest, PacesSeveralClients) {
  const Json result =
      JsonOf(RunBerth({"replay", "-", "--devices=cpu=2x1GiB", "--json",
                       "--speed=0.5", "--clients=2", "--wait=1h"},
                      {.input = "arrival_us,bytes,duration_us\n"
                                "0,1000000,10\n100000,300,10\n"}));
  EXPECT_EQ(result.at("placed"), 2);
  // At half speed the second request is due after 0.2 s.
  EXPECT_GE(result.at("seconds"), 0.2);
  EXPECT_LE(result.at("latency_seconds").at("median"),
            result.at("latency_seconds").at("p99"));
  ExpectFailure(RunBerth({"replay", "-", "--wait=1s"}), 2, "--speed");
  ExpectFailure(RunBerth({"replay", "-", "--speed=nan"}), 2, "--speed");
  ExpectFailure(RunBerth({"replay", "-", "--clients=0"}), 2, "from 1 to 64");
}

std::string WriteSmallModel(const ScratchFolder& folder) {
  return folder.Write("model.safetensors",
                      test::Safetensors({{"a\\u001b", "U8", {3}, "abc"},
                                         {"b", "F16", {1, 2}, "1234"}}));
}

TEST(LoadTest, PrintsChecksumsAndASummaryByDevice) {
  const ScratchFolder folder;
  const ProgramResult outcome = RunBerth(
      {"load", WriteSmallModel(folder), "--devices=cpu=2x1GiB", "--checksums"});
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
  // The SHA-256 of "abc", and a name that cannot command the terminal.
  EXPECT_THAT(
      outcome.out,
      HasSubstr("ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff6"
                "1f20015ad  a\\x1b\n"));
  EXPECT_THAT(
      outcome.out,
      ContainsRegex("Loaded 2 tensors, 7 B.*\n +0 .* 2 +7 B\n +1 .* 0 +0 B"));
}

TEST(LoadTest, AShardSlicesOnlyTheTensorsWithThatAxis) {
  const ScratchFolder folder;
  const Json result =
      JsonOf(RunBerth({"load", WriteSmallModel(folder), "--json",
                       "--devices=cpu=1GiB", "--shard=1/2:1"}));
  EXPECT_EQ(result.at("bytes"), 5);
  EXPECT_GT(result.at("seconds"), 0);
  EXPECT_EQ(result.at("tensors"), Json::parse(R"([
    {"name": "a\u001b", "dtype": "U8", "shape": [3], "bytes": 3, "device": 0},
    {"name": "b", "dtype": "F16", "shape": [1, 1], "bytes": 2, "device": 0}])"));
  EXPECT_THAT(RunBerth({"load", WriteSmallModel(folder), "--devices=cpu=1GiB",
                        "--shard=1/2:9"})
                  .err,
              HasSubstr("no tensor has axis 9"));
}

TEST(LoadTest, ShowsProgressOnATerminal) {
  const ScratchFolder folder;
  const auto shown = ShownOnATerminal(
      {"load", WriteSmallModel(folder), "--devices=cpu=1GiB", "--json"});
  if (!shown) GTEST_SKIP() << "this machine has no pseudo-terminals";
  EXPECT_THAT(*shown, ContainsRegex("loading .*100%\r +\r$"));
}

TEST(LoadTest, BadInputGetsOneLine) {
  const ScratchFolder folder;
  const std::string path = WriteSmallModel(folder);
  for (const char* shard : {"2/2:0", "0/2", "0:1", "-1/2:0", "0/2:1:1"})
    ExpectFailure(RunBerth({"load", path, "--shard", shard}), 2, "RANK/WORLD");
  ExpectFailure(RunBerth({"load", path + "x"}), 2, "No such file");
  ExpectFailure(
      RunBerth({"load", folder.Write("cut", ReadFile(path).substr(0, 20))}), 2,
      "cut short");
  const std::string large = folder.Write(
      "large",
      test::Safetensors({{"w", "U8", {3 << 20}, std::string(3 << 20, 'x')}}));
  ExpectFailure(RunBerth({"load", large, "--devices=cpu=2x2MiB"}), 1,
                "--split");
}

TEST(SimulateTest, ComparesEveryPolicyByDefault) {
  const ProgramResult outcome =
      RunBerth({"simulate", "-"}, {.input = kSmallTrace});
  EXPECT_EQ(outcome.err, "");
  EXPECT_THAT(outcome.out,
              ContainsRegex(
                  "cpu=8x24GiB.*imbalance.*\nleast-loaded +0 .*\npolling +0 "));
}

TEST(SimulateTest, TheSeedDecidesTheResult) {
  const RunOptions trace = {.input = RunBerth({"generate"}).out};
  const auto run = [&](const std::string& seed) {
    return JsonOf(RunBerth(
                      {"simulate", "-", "--json", "--policy=random",
                       "--devices=cpu=4x128MiB", "--wait=5ms", "--seed", seed},
                      trace))
        .at("policies")
        .at(0);
  };
  const Json result = run("1");
  EXPECT_EQ(result, run("1"));
  EXPECT_NE(result, run("2"));
  EXPECT_GT(result.at("p99_wait_seconds"), 0);
  EXPECT_LE(result.at("p99_wait_seconds"), 0.005);
}

TEST(SimulateTest, ListsGiveARowForEachCombination) {
  const std::vector<std::string> words = {
      "simulate",          "-",
      "--policy=balanced", "--load-factor=1,2",
      "--wait=0,1s",       "--columns=arrival=a:ms,size=b:KiB,duration=c:s"};
  const auto run = [&](const char* flag) {
    std::vector<std::string> all = words;
    all.emplace_back(flag);
    return RunBerth(all, {.input = "a,b,c\n0,1,1\n1500,1,1\n"});
  };
  EXPECT_THAT(
      run("--seed=1").out,
      ContainsRegex(
          "custom format, times in milliseconds, spanning 1.5 s.*"
          "policy +load factor +wait +rejected.*\nbalanced +2 +1s +0 "));
  EXPECT_THAT(
      run("--csv").out,
      HasSubstr("\"cpu=8x24GiB\",2,0,1,1,\"custom\",\"milliseconds\",1.5\n"));
  EXPECT_EQ(JsonOf(run("--json")).at("policies").at(2).at("load_factor"), 2);
  EXPECT_THAT(run("--nodes=2").out, ContainsRegex("\nbalanced +2 +1s +1 +0 "));
}

TEST(SimulateTest, SaysThatItLeftRowsOut) {
  const ProgramResult outcome =
      RunBerth({"simulate", "-", "--json"},
               {.input = "num_gpu,gpu_milli,creation_time,deletion_time\n0,0,0,"
                         "1\n2,1,0,1\n"});
  EXPECT_EQ(JsonOf(outcome).at("left_out"), 1);
  EXPECT_THAT(outcome.err, HasSubstr("left out 1 row with no GPU"));
}

TEST(SimulateTest, RefusesBadFlags) {
  const ScratchFolder folder;
  const std::string trace = folder.Write("trace.csv", kSmallTrace);
  const auto run = [&](const std::string& flag) {
    return RunBerth({"simulate", trace, "--csv", flag});
  };
  ExpectFailure(run("--policy=random,psychic"), 2, "psychic");
  ExpectFailure(run("--policy=random,random"), 2, "twice");
  ExpectFailure(run("--devices=auto"), 2, "needs a size");
  ExpectFailure(run("--load-factor=0"), 2, "--load-factor");
  ExpectFailure(run("--snapshot-delay=5"), 2, "250ms");
  ExpectFailure(run("--json"), 2, "excludes");
  ExpectFailure(run("--report=" + trace), 2, "overwrite");
  ExpectFailure(run("--report=/dev/full"), 1, "No space");
}

TEST(ProgramTest, SaysThatARecordingIsIncomplete) {
  const std::string start =
      "arrival_us,bytes,duration_us,recording_complete\n0,100,10,\n";
  for (const std::string command : {"simulate", "replay"}) {
    const auto run = [&](const std::string& rest) {
      return RunBerth({command, "-", "--devices=cpu=1MiB", "--json"},
                      {.input = start + rest});
    };
    const ProgramResult cut = run("");
    EXPECT_THAT(cut.err, HasSubstr("the recording is incomplete"));
    EXPECT_EQ(JsonOf(cut).at("incomplete"), true);
    ExpectFailure(run("5,30"), 2, ":3: the recording is incomplete");
    const ProgramResult whole = run("5,300,10,yes\n1,200,10,\n");
    EXPECT_EQ(whole.err, "");
    EXPECT_EQ(JsonOf(whole).at("incomplete"), false);
  }
}

TEST(SimulateTest, AFailedWriteLeavesTheOldReport) {
  const ScratchFolder folder;
  const std::filesystem::path page = folder.Write("page.html", "old");
  ExpectFailure(RunBerth({"simulate", "-", "--report", page},
                         {.input = kSmallTrace, .max_file_bytes = 1000}),
                1, "File too large");
  EXPECT_EQ(ReadFile(page), "old");
  EXPECT_EQ(std::distance(
                std::filesystem::directory_iterator(page.parent_path()), {}),
            1);
}

TEST(SimulateTest, ReplacingAReportKeepsItsSymlinkAndPermissions) {
  namespace fs = std::filesystem;
  const ScratchFolder folder;
  const fs::path page = folder.Write("page.html", "old");
  const fs::path link = page.parent_path() / "latest.html";
  fs::create_symlink("page.html", link);
  const fs::perms secret = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(page, secret);
  // The second time, the old file is a report.
  for (int run = 0; run < 2; ++run) {
    EXPECT_EQ(
        RunBerth({"simulate", "-", "--report", link}, {.input = kSmallTrace})
            .status,
        0);
  }
  EXPECT_TRUE(fs::is_symlink(link));
  EXPECT_THAT(ReadFile(page), HasSubstr("<svg"));
  EXPECT_EQ(fs::status(page).permissions(), secret);
}

TEST(SimulateTest, AReportToStandardOutputLeavesTheTableThereToo) {
  const ProgramResult outcome = RunBerth(
      {"simulate", "-", "--report", "/dev/stdout"}, {.input = kSmallTrace});
  EXPECT_EQ(outcome.status, 0);
  const size_t page_end = outcome.out.find("</html>");
  ASSERT_NE(page_end, std::string::npos);
  EXPECT_THAT(outcome.out.substr(page_end), HasSubstr("least-loaded"));
}

TEST(SimulateTest, AReportDoesNotOverwriteATraceReadFromStandardInput) {
  const ScratchFolder folder;
  const std::string trace = folder.Write("trace.csv", kSmallTrace);
  ExpectFailure(
      RunBerth({"simulate", "-", "--report", trace}, {.input = kSmallTrace}), 2,
      "which is a trace");
  EXPECT_EQ(ReadFile(trace), kSmallTrace);
}

TEST(SimulateTest, EscapesThePathInCsvAndHtml) {
  const ScratchFolder folder;
  const std::string name = "=1+1,\"<script>&\n.csv";
  const std::filesystem::path trace = folder.Write(name, kSmallTrace);
  const std::string page = folder.Write("page.html", "");
  // Only a relative path can start like a formula.
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(trace.parent_path());
  const ProgramResult outcome = RunBerth(
      {"simulate", name, "--csv", "--policy=random", "--report", page});
  std::filesystem::current_path(before);

  EXPECT_THAT(outcome.out,
              HasSubstr("\n\"'=1+1,\"\"<script>&\\x0a.csv\",\"random\",2,0,"));
  std::ifstream file(page);
  const std::string html(std::istreambuf_iterator<char>(file), {});
  EXPECT_THAT(html,
              AllOf(HasSubstr("&quot;&lt;script&gt;&amp;"), HasSubstr("<svg"),
                    Not(HasSubstr("<script")), Not(HasSubstr("\"http"))));
}

TEST(SimulateTest, CsvKeepsEveryDigit) {
  const ScratchFolder folder;
  const std::string trace =
      folder.Write("waits.csv",
                   "arrival_us,bytes,duration_us\n0,1048576,1234567891\n0,"
                   "1048576,1\n0,1048576,1\n");
  EXPECT_THAT(RunBerth({"simulate", trace, "--csv", "--policy=random",
                        "--devices=cpu=1MiB", "--wait=1h"})
                  .out,
              HasSubstr(",1234.567891,"));
}

TEST(ReplayTest, ALongTenantNameIsABadTrace) {
  const ScratchFolder folder;
  const std::string trace =
      folder.Write("long.csv", "arrival_us,bytes,duration_us,tenant\n0,1,1," +
                                   std::string(257, 'x'));
  const ProgramResult outcome =
      RunBerth({"replay", trace, "--devices=cpu=1MiB"});
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("long.csv:2: the tenant's name has 257"));
}

TEST(ReplayTest, SaysSoWhenTheSpeedDistortsTheLoad) {
  const ScratchFolder folder;
  const std::string trace = folder.Write("small.csv", kSmallTrace);
  EXPECT_THAT(
      RunBerth({"replay", trace, "--devices=cpu=64MiB", "--speed=1000000"}).err,
      HasSubstr("the load was not the trace's"));
}

class AzureReplayTest : public testing::Test {
 protected:
  static constexpr const char* kPath =
      BERTH_SHARED_DIR "/traces/azure-llm-2023/AzureLLMInferenceTrace_conv.csv";
  static constexpr uint64_t kRequests = 19366;

  void SetUp() override {
    if (!std::filesystem::exists(kPath))
      GTEST_SKIP() << "no trace at " << kPath;
  }

  // Replays the trace, and checks the invariants that hold for any device list.
  static Json Replay(const std::string& devices,
                     const RunOptions& options = {}) {
    Json result = JsonOf(
        RunBerth({"replay", kPath, "--devices", devices, "--json"}, options));
    uint64_t placed = 0;
    for (const Json& device : result.at("devices")) {
      EXPECT_GT(device.at("placed"), 0);
      EXPECT_LE(device.at("peak_allocated_bytes"),
                device.at("peak_reserved_bytes"));
      EXPECT_LE(device.at("peak_reserved_bytes"), device.at("capacity_bytes"));
      placed += device.at("placed").get<uint64_t>();
    }
    EXPECT_EQ(result.at("requests"), kRequests);
    EXPECT_EQ(result.at("placed"), placed);
    EXPECT_EQ(result.at("rejected"), kRequests - placed);
    EXPECT_EQ(result.at("bytes_requested"), 3485879762944);
    EXPECT_EQ(result.at("bytes_verified"), placed * 65536);
    EXPECT_EQ(result.at("mismatches"), 0);
    return result;
  }
};

TEST_F(AzureReplayTest, PlacesAllOnEightCpuDevices) {
  const Json result = Replay("cpu=8x4GiB");
  EXPECT_EQ(result.at("backend"), "cpu");
  EXPECT_EQ(result.at("placed"), kRequests);
  EXPECT_EQ(result.at("peak_live_bytes"), 12805210112);
}

TEST_F(AzureReplayTest, CountsRejectionsOnTooLittleMemory) {
  const Json result = Replay("cpu=2x2GiB");
  EXPECT_GT(result.at("rejected"), 0);
  EXPECT_LE(result.at("peak_live_bytes"), 4 * kGiB);
}

TEST_F(AzureReplayTest, PlacesAllOnTheFakeDriver) {
#ifdef BERTH_FAKE_CUDA_DIR
  const Json result =
      Replay("cuda", {.environment = {"LD_LIBRARY_PATH=" BERTH_FAKE_CUDA_DIR}});
  EXPECT_EQ(result.at("backend"), "cuda");
  EXPECT_EQ(result.at("devices").size(), 4);
  EXPECT_EQ(result.at("placed"), kRequests);
  EXPECT_EQ(result.at("peak_live_bytes"), 12805210112);
#else
  GTEST_SKIP() << "this build has no cuda back end";
#endif
}

}  // namespace
}  // namespace berth::cli
