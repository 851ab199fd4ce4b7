// An operator's whole job, with the berth program and real client processes.

#include <csignal>
#include <deque>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "cluster/identities.h"

namespace berth::test {
namespace {

class RollingRestartTest : public IdentitiesTest {
 protected:
  static std::string Berth(std::vector<std::string> words) {
    words.insert(words.begin(), BERTH_PROGRAM);
    Child program(words);
    std::string output = program.ReadAll();
    EXPECT_EQ(program.Wait(), 0) << absl::StrJoin(words, " ");
    return output;
  }
  std::string Operate(std::vector<std::string> words,
                      const std::string& nodes) const {
    words.insert(words.end(), {"--connect", nodes, "--certs", Path("ops"),
                               "--timeout", "100s"});
    return Berth(words);
  }
  // Returns the node's address.
  std::string StartNode(const std::string& name, const std::string& address) {
    const std::string line =
        servers_
            .emplace_back(std::vector<std::string>{
                BERTH_PROGRAM, "serve", "--certs", Path(name), "--devices",
                "cpu=2x32MiB", "--listen", address, "--metrics", "off",
                "--lease", "100s", "--grace", "inf"})
            .ReadLine();
    return line.substr(line.rfind(' ') + 1);
  }
  bool Holds(const std::string& tenant, const std::string& nodes) const {
    return absl::StrContains(Operate({"holders", "--by", "tenant"}, nodes),
                             tenant);
  }
};

TEST_F(RollingRestartTest, LosesNoByteOfAClientThatIsNotRevoked) {
  const std::string ca = Path("authority");
  Berth({"certs", ca, "--new-authority"});
  Berth({"certs", Path("ops"), "--authority", ca, "--operator", "ops"});
  const std::vector<std::string> nodes = {"node0", "node1", "node2"};
  for (const std::string& node : nodes) {
    Berth({"certs", Path(node), "--authority", ca, "--node", "127.0.0.1"});
    addresses_.push_back(StartNode(node, ":0"));
  }
  const std::string all = absl::StrJoin(addresses_, ",");
  const std::vector<std::string> kept = {"search", "ads", "mail"};
  std::deque<Child> clients;
  for (const std::string& tenant :
       {kept[0], kept[1], kept[2], std::string("intern")}) {
    Berth({"certs", Path(tenant), "--authority", ca, "--client", tenant});
    std::vector<std::string> words = {BERTH_STEADY_CLIENT, Path(tenant)};
    words.insert(words.end(), addresses_.begin(), addresses_.end());
    ASSERT_EQ(clients.emplace_back(words).ReadLine(), "ready");
  }
  const auto holders = nlohmann::json::parse(
      Operate({"holders", "--by", "tenant,label", "--json"}, all))["holders"];
  ASSERT_EQ(holders.size(), 4);
  EXPECT_EQ(holders[0]["label"], "steady");
  EXPECT_THAT(Operate({"top", "--count", "1"}, all),
              HasSubstr("intern@127.0.0.1:"));

  for (size_t i = 0; i < nodes.size(); ++i) {
    const std::string& address = addresses_[i];
    ASSERT_THAT(Operate({"drain", "--wait", "100s"}, address),
                HasSubstr("is drained"));
    EXPECT_FALSE(Holds("search", address));
    if (i == 1) {
      // Refill this node, so that SIGTERM itself has to drain it.
      Operate({"resume"}, address);
      for (const std::string& tenant : kept)
        ASSERT_TRUE(Eventually([&] { return Holds(tenant, address); }));
    }
    servers_[i].Signal(SIGTERM);
    EXPECT_EQ(servers_[i].Wait(), 0);
    ASSERT_EQ(StartNode(nodes[i], address), address);
    Operate({"resume"}, address);
    for (const std::string& tenant : kept)
      ASSERT_TRUE(Eventually([&] { return Holds(tenant, address); }));
    if (i != 0) continue;

    EXPECT_THAT(Berth({"revoke", "intern", "--authority", ca}),
                HasSubstr("intern"));
    for (const std::string& node : nodes) {
      std::filesystem::copy_file(
          ca + "/crl.pem", Path(node + "/crl.pem"),
          std::filesystem::copy_options::overwrite_existing);
    }
    EXPECT_THAT(clients.back().ReadAll(), HasSubstr("connection"));
    EXPECT_EQ(clients.back().Wait(), 1);
    clients.pop_back();
  }
  EXPECT_FALSE(Holds("intern", all));
  for (Child& client : clients) {
    client.Signal(SIGTERM);
    EXPECT_THAT(client.ReadAll(),
                testing::MatchesRegex("migrated [1-9][0-9]*\n"));
    EXPECT_EQ(client.Wait(), 0);
  }
}

}  // namespace
}  // namespace berth::test
