// `berth serve`: its settings, its HTTP pages, and how it stops.

#include <csignal>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "cluster/rig.h"

namespace berth::test {
namespace {

class ServeTest : public ClusterTest {
 protected:
  std::vector<std::string> WithConfig(
      const std::string& text,
      const std::vector<std::string>& flags = {}) const {
    const std::string path = authority_.folder() + "/serve.conf";
    std::ofstream(path) << text;
    std::vector<std::string> words = {BERTH_PROGRAM, "serve", "--json",
                                      "--config", path};
    words.insert(words.end(), flags.begin(), flags.end());
    return words;
  }
  void Start(const std::string& config,
             const std::vector<std::string>& flags = {}) {
    const auto started = nlohmann::json::parse(
        servers_.emplace_back(WithConfig(config, flags)).ReadLine());
    addresses_.push_back(started["address"]);
    metrics_ = started["metrics"];
  }
  // The response, with its status line.
  std::string Fetch(const std::string& path) const {
    return Child({"/usr/bin/env", "curl", "-si", "--noproxy", "*",
                  metrics_ + path})
        .ReadAll();
  }

  static constexpr char kSmallNode[] =
      "certs = .\nlisten = :0\ndevices = cpu=8MiB\nlease = 100s\n";
  std::string metrics_;
};

TEST_F(ServeTest, TakesAFileAsAnEditorSavesItAndFlagsOverrideIt) {
  Start(
      "\xEF\xBB\xBF# A node\r\ncerts = .\r\nlisten = \":0\"\r\n\r\n"
      "devices = cpu=8MiB,cpu=16MiB  # Two\r\nheadroom = "
      "2MiB\r\npolicy=best-fit\r\n"
      "[quota]  # For each\r\nsearch = 1MiB\r\nads.eu = 2 MiB\r\n",
      {"--headroom", "1MiB", "--quota", "search=3MiB", "--quota",
       "a\"b\n=1KiB"});
  EXPECT_THAT(metrics_, testing::StartsWith("127.0.0.1:"));
  const std::vector<RemoteDevice> devices =
      Connect().Stats().Get().value()[0].devices;
  ASSERT_EQ(devices.size(), 2);
  EXPECT_EQ(devices[1].load.total_bytes, 15 * kMiB);
  EXPECT_THAT(
      Fetch("/metrics"),
      testing::AllOf(HasSubstr("quota_bytes{tenant=\"search\"} 3145728"),
                     HasSubstr("quota_bytes{tenant=\"ads.eu\"} 2097152"),
                     HasSubstr(R"(quota_bytes{tenant="a\"b"} 1024)")));
  EXPECT_THAT(Fetch("/other"), HasSubstr(" 404 "));
}

TEST_F(ServeTest, NamesWhatIsWrongInAFile) {
  const std::pair<const char*, const char*> cases[] = {
      {"qouta = 1", "no setting \"qouta\""},
      {"lease = 1s\nlease = 2s", "lease is given twice"},
      {"headroom = lots", "--headroom"},
      {"[quota]\nsearch = lots", "the quota of \"search\""},
      {"[quota]\nads = 1MiB\nads = 2MiB", "given twice"},
      {"[quota]\nads = 1MiB\ngrace = 2m", "must come before [quota]"},
      {"quota = search=8MiB,ads=4MiB", "must be one TENANT=SIZE"},
      {"[quota]\nsearch = 8MiB, ads = 4MiB", "must be one TENANT=SIZE"},
      {"[quota]\nsearch == 8MiB", "must be one TENANT=SIZE"},
      {"[quota]\n* = 8MiB", "must be one TENANT=SIZE"},
      {"[quota]\n= 8MiB", "must be one TENANT=SIZE"},
      {"[quota]\nsearch\u00A0= 8MiB", "must be one TENANT=SIZE"},
      {"[quota]\n\u201Csearch\u201D = 8MiB", "must be one TENANT=SIZE"},
      {"[quota]\nads = 1MiB\nquota = ads=2MiB", "given twice"},
      {"\n[quota]\nsearch: 8MiB", ":3: expected NAME = VALUE"},
      {"[quotas]\nads = 1MiB", "the only section"},
      {"listen = :0", "--certs is required"},
      {"certs = .\nmetrics = 9100", "--metrics"}};
  for (const auto& [config, text] : cases) {
    Child node(WithConfig(config), /*with_errors=*/true);
    EXPECT_THAT(node.ReadAll(), HasSubstr(text));
    EXPECT_EQ(node.Wait(), 2) << config;
  }
}

TEST_F(ServeTest, DoesNotShareItsMetricsPort) {
  Start(kSmallNode);
  Child second(WithConfig(kSmallNode, {"--metrics", metrics_}),
               /*with_errors=*/true);
  EXPECT_THAT(second.ReadAll(), HasSubstr("already in use"));
  EXPECT_EQ(second.Wait(), 1);
}

TEST_F(ServeTest, SurvivesSighupAndIsUnhealthyWithoutItsKey) {
  Start(kSmallNode);
  servers_[0].Signal(SIGHUP);
  ExpectServes(Connect());
  std::ofstream(authority_.credentials().key) << "junk";
  EXPECT_THAT(Fetch("/healthz"),
              testing::AllOf(HasSubstr(" 503 "), HasSubstr("key file")));
}

TEST_F(ServeTest, SigtermWaitsForTheClientsBuffers) {
  Start(kSmallNode, {"--grace", "inf"});
  const Cluster cluster = Connect();
  Remote buffer = Allocate(cluster, 3);
  EXPECT_THAT(Fetch("/healthz"), HasSubstr(" 200 "));
  servers_[0].Signal(SIGTERM);
  EXPECT_TRUE(Eventually(
      [&] { return Fetch("/healthz").find(" 503 ") != std::string::npos; }));
  EXPECT_THAT(cluster.Resume(0).Get(), StatusIs(Code::kFailedPrecondition));
  EXPECT_OK(Upload(cluster, buffer, {1, 2, 3}).Get());
  EXPECT_THAT(Download(cluster, buffer), ElementsAre(1, 2, 3));
  buffer = {};
  EXPECT_EQ(servers_[0].Wait(), 0);
}

TEST_F(ServeTest, SigtermStopsAfterTheGracePeriodOrASecondSignal) {
  Start(kSmallNode, {"--grace", "50ms"});
  Start(kSmallNode, {"--grace", "inf"});
  const Cluster cluster = Connect();
  const Remote first = Allocate(cluster, 3, {.devices = {0}});
  const Remote second = Allocate(cluster, 3, {.devices = {1}});
  for (const Child& node : servers_) node.Signal(SIGTERM);
  EXPECT_EQ(servers_[0].Wait(), 0);
  EXPECT_TRUE(Eventually(
      [&] { return Fetch("/healthz").find("draining") != std::string::npos; }));
  servers_[1].Signal(SIGTERM);
  EXPECT_EQ(servers_[1].Wait(), 0);
}

}  // namespace
}  // namespace berth::test
