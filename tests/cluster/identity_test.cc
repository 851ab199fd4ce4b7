// Certificates of nodes, clients and operators, their revocation, and the
// rotation of an authority.

#include <array>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string>

#include "absl/strings/match.h"
#include "cluster/identities.h"
#include "cluster/identity/certificates.h"
#include "cluster/identity/revocation_watcher.h"

namespace berth::test {
namespace {

using IdentityTest = IdentitiesTest;

TEST_F(IdentityTest, AClientsNameIsItsTenant) {
  AddNamedNode("node", "cpu=8MiB",
               {.service = {.tenant_quotas = {{"search", kMiB}}}});
  const Cluster search = ConnectAs(Role::kClient, "search");
  const Remote held = Allocate(search, kMiB, {.tenant = "search"});
  EXPECT_THAT(search.Allocate<uint8_t>(1).Get(),
              StatusIs(Code::kResourceExhausted, HasSubstr("quota")));
  EXPECT_THAT(search.Allocate<uint8_t>(1, {.tenant = "ads"}).Get(),
              StatusIs(Code::kPermissionDenied, HasSubstr("search")));
}

TEST_F(IdentityTest, OnlyAnOperatorDrains) {
  AddNamedNode("node", "cpu=8MiB");
  const Cluster client = ConnectAs(Role::kClient, "search");
  EXPECT_THAT(client.Drain(addresses_[0]).Get(),
              StatusIs(Code::kPermissionDenied));
  ExpectServes(client);
  EXPECT_OK(ConnectAs(Role::kOperator, "ops").Drain(0).Get());
  EXPECT_THAT(client.Resume(0).Get(), StatusIs(Code::kPermissionDenied));
  EXPECT_EQ(nodes_[0].service().Health()[0].load.health, Health::kDraining);
}

TEST_F(IdentityTest, ACertificateServesOnlyItsPurpose) {
  AddNamedNode("node", "cpu=8MiB");
  EXPECT_THAT(TryConnect({.credentials = Credentials::In(Path("node"))}),
              StatusIs(Code::kInvalidArgument, HasSubstr("not a client's")));
  EXPECT_THAT(
      ClusterNode::Start({.service = {.devices = "cpu=1MiB"},
                          .address = ":0",
                          .credentials = Issue(Role::kClient, "127.0.0.1")}),
      StatusIs(Code::kInvalidArgument, HasSubstr("not a node's")));
}

TEST_F(IdentityTest, TheUsersOwnCertificatesNeedTheRightUnitAndPurpose) {
  const auto sign = [&](const std::string& subject,
                        const std::string& purposes) {
    Credentials files = {Path("ca/ca.pem"), Path("own.pem"), Path("own.key")};
    EXPECT_EQ(Child({"/usr/bin/env",
                     "openssl",
                     "req",
                     "-x509",
                     "-config",
                     "/dev/null",
                     "-CA",
                     files.authority,
                     "-CAkey",
                     Path("ca/ca-key.pem"),
                     "-newkey",
                     "ed25519",
                     "-noenc",
                     "-keyout",
                     files.key,
                     "-out",
                     files.certificate,
                     "-subj",
                     subject,
                     "-addext",
                     "subjectAltName=IP:127.0.0.1",
                     "-addext",
                     "extendedKeyUsage=" + purposes},
                    /*with_errors=*/true)
                  .Wait(),
              0);
    return files;
  };
  const auto refused =
      StatusIs(Code::kInvalidArgument, HasSubstr("it is not a"));
  AddNamedNode("node", "cpu=8MiB");
  const Credentials both =
      sign("/OU=berth-client/CN=search", "clientAuth,serverAuth");
  ExpectServes(Connect({.credentials = both}));
  EXPECT_THAT(ClusterNode::Start({.service = {.devices = "cpu=1MiB"},
                                  .address = ":0",
                                  .credentials = both}),
              refused);
  EXPECT_THAT(TryConnect({.credentials = sign("/CN=mail", "clientAuth")}),
              refused);
}

TEST_F(IdentityTest, ANodesCertificateMustNameTheHost) {
  AddNode("cpu=8MiB",
          {.credentials = Issue(Role::kNode, "node", "gpu7.example")});
  EXPECT_THAT(TryConnect({.credentials = Issue(Role::kClient, "search")}),
              StatusIs(Code::kUnauthenticated, HasSubstr("mismatch")));
}

TEST_F(IdentityTest, RevokingAClientEndsItsConnectionsAndNoOthers) {
  AddNamedNode("node", "cpu=8MiB");
  const Cluster ads = ConnectAs(Role::kClient, "ads");
  const Cluster search = ConnectAs(Role::kClient, "search");
  const Remote lost = Allocate(ads, 1000);
  const Remote kept = Allocate(search, 3);
  ASSERT_OK(Upload(search, kept, {1, 2, 3}).Get());

  EXPECT_THAT(cluster::Revoke(Path("ca"), "nobody"),
              StatusIs(Code::kInvalidArgument));
  ASSERT_OK(cluster::Revoke(Path("ca"), "ads"));
  Distribute("node");
  EXPECT_TRUE(Eventually([&] { return BytesInUse(search) == 3; }));
  EXPECT_THAT(Upload(ads, lost.Slice(0, 1), {1}).Get(),
              StatusIs(Code::kDataLoss));
  EXPECT_THAT(TryConnect({.credentials = Credentials::In(Path("ads"))}),
              StatusIs(Code::kUnauthenticated, HasSubstr("has been revoked")));
  EXPECT_TRUE(Eventually([&] {
    return absl::StrContains(ads.Allocate<char>(1).Get().status().message(),
                             "certificate has been revoked");
  }));
  EXPECT_THAT(Download(search, kept), ElementsAre(1, 2, 3));
}

TEST_F(IdentityTest, AnOlderRevocationListLetsNobodyBackIn) {
  std::atomic<bool> warned = false;
  AddNamedNode("node", "cpu=8MiB", {.on_event = [&](const std::string& event) {
                 if (absl::StrContains(event, "lacks earlier revocations"))
                   warned = true;
               }});
  const Cluster ads = ConnectAs(Role::kClient, "ads");
  const Cluster search = ConnectAs(Role::kClient, "search");
  const Remote lost = Allocate(ads, 1000);
  ASSERT_OK(cluster::Revoke(Path("ca"), "ads"));
  Distribute("node");
  EXPECT_TRUE(Eventually([&] { return BytesInUse(search) == 0; }));
  EXPECT_FALSE(warned);

  Distribute("node", /*from=*/"search");
  EXPECT_TRUE(Eventually([&] { return warned.load(); }));
  EXPECT_THAT(TryConnect({.credentials = Credentials::In(Path("ads"))}),
              StatusIs(Code::kUnauthenticated, HasSubstr("has been revoked")));
  ExpectServes(Connect({.credentials = Credentials::In(Path("search"))}));
  nodes_.clear();
}

TEST_F(IdentityTest, ANodeDoesNotStartWithoutTheListThatItWasIssued) {
  Credentials node = Issue(Role::kNode, "node");
  std::filesystem::remove(node.revocations);
  for (const std::string& list : {node.revocations, std::string()}) {
    node.revocations = list;
    EXPECT_THAT(ClusterNode::Start({.service = {.devices = "cpu=8MiB"},
                                    .address = "127.0.0.1:0",
                                    .credentials = node}),
                StatusIs(Code::kInvalidArgument,
                         HasSubstr("revoked clients could connect")));
  }
}

TEST_F(IdentityTest, AListThatIsRotatedAwayIsNotOutOfDate) {
  Issue(Role::kClient, "ads");
  ASSERT_OK(cluster::Revoke(Path("ca"), "ads"));
  cluster::RevocationWatcher watcher(Path("ads/crl.pem"));
  Distribute("ads");
  ASSERT_OK(watcher.Refresh());
  ASSERT_OK(cluster::MakeAuthority(Path("next"), kDay));
  Distribute("ads", /*from=*/"next");
  ASSERT_OK(watcher.Refresh());
  EXPECT_EQ(watcher.version(), 2);
  EXPECT_FALSE(watcher.lacks_earlier_entries());
}

TEST_F(IdentityTest, AListRevokesOnlyWhatItsOwnKeySigned) {
  const auto make = [](const cluster::KeyAndCertificate* issuer) {
    return cluster::MakeCertificate(
               {.common_name = issuer == nullptr ? "authority" : "client",
                .lifetime = kDay},
               issuer)
        .value();
  };
  const cluster::KeyAndCertificate authority = make(nullptr);
  const cluster::KeyAndCertificate namesake = make(nullptr);
  const cluster::KeyAndCertificate client = make(&authority);
  const auto free_stack = [](STACK_OF(X509) * stack) { sk_X509_free(stack); };
  const std::unique_ptr<STACK_OF(X509), decltype(free_stack)> chain(
      sk_X509_new_null(), free_stack);
  sk_X509_push(chain.get(), client.certificate.get());
  sk_X509_push(chain.get(), authority.certificate.get());

  for (const auto* signer : {&namesake, &authority}) {
    const cluster::OwnedCrl list(X509_CRL_new());
    ASSERT_OK(cluster::SignRevocationList(
        list.get(), *signer, std::array{client.certificate.get()}));
    std::ofstream(Path("list.pem")) << cluster::ToPem(list.get());
    cluster::RevocationWatcher watcher(Path("list.pem"));
    ASSERT_OK(watcher.Refresh());
    EXPECT_EQ(watcher.Revokes(chain.get()), signer == &authority);
  }

  // Nor does the namesake's list make the watcher forget the authority's.
  cluster::RevocationWatcher watcher(Path("list.pem"));
  ASSERT_OK(watcher.Refresh());
  const cluster::OwnedCrl list(X509_CRL_new());
  ASSERT_OK(cluster::SignRevocationList(list.get(), namesake,
                                        std::array{client.certificate.get()}));
  X509_REVOKED* const entry =
      sk_X509_REVOKED_value(X509_CRL_get_REVOKED(list.get()), 0);
  ASSERT_TRUE(X509_REVOKED_set_revocationDate(
      entry, X509_getm_notAfter(client.certificate.get())));
  ASSERT_OK(cluster::SignRevocationList(list.get(), namesake, {}));
  std::ofstream(Path("next.pem")) << cluster::ToPem(list.get());
  std::filesystem::rename(Path("next.pem"), Path("list.pem"));
  ASSERT_OK(watcher.Refresh());
  EXPECT_EQ(watcher.version(), 2);
  EXPECT_TRUE(watcher.Revokes(chain.get()));
}

TEST_F(IdentityTest, ADamagedRevocationListEndsNoConnection) {
  AddNamedNode("node", "cpu=8MiB");
  const Cluster search = ConnectAs(Role::kClient, "search");
  std::ofstream(Path("node/crl.pem")) << "-----BEGIN X509 CRL-----\nAAAA";
  EXPECT_FALSE(TryConnect({.credentials = Issue(Role::kClient, "late")}).ok());
  ExpectServes(search);
}

TEST_F(IdentityTest, TwoAuthoritiesOverlapWithNoRestart) {
  AddNamedNode("node", "cpu=8MiB");
  const Cluster old_client = ConnectAs(Role::kClient, "old");
  ASSERT_OK(cluster::MakeAuthority(Path("next"), 2 * kDay));
  const Credentials fresh = Issue(Role::kClient, "new", "", "next");
  const auto trust = [&](const std::string& folder, const std::string& issuer) {
    for (const char* file : {"/ca.pem", "/crl.pem"})
      std::ofstream(Path(folder + file), std::ios::app)
          << std::ifstream(Path(issuer + file)).rdbuf();
  };
  trust("new", "ca");
  EXPECT_THAT(TryConnect({.credentials = fresh}),
              StatusIs(Code::kUnauthenticated));
  trust("node", "next");
  ExpectServes(Connect({.credentials = fresh}));
  ExpectServes(Connect({.credentials = Credentials::In(Path("old"))}));
  ExpectServes(old_client);

  // A list that covers only one authority lets none of the other's clients in.
  Distribute("node");
  EXPECT_THAT(TryConnect({.credentials = fresh}),
              StatusIs(Code::kUnauthenticated));
}

TEST_F(IdentityTest, ARevokedNodeCountsAsDown) {
  AddNamedNode("stolen", "cpu=8MiB");
  ASSERT_OK(cluster::Revoke(Path("ca"), "127.0.0.1"));
  AddNamedNode("sound", "cpu=8MiB");
  const Cluster cluster = ConnectAs(Role::kClient, "search");
  EXPECT_THAT(cluster.Stats().Get().value()[0].status,
              StatusIs(Code::kUnavailable, HasSubstr("revoked")));
  ExpectServes(cluster);
}

TEST_F(IdentityTest, OnlyTheAuthoritysFolderHasItsKey) {
  namespace fs = std::filesystem;
  Issue(Role::kNode, "node");
  EXPECT_FALSE(fs::exists(Path("node/ca-key.pem")));
  EXPECT_EQ(fs::status(Path("ca/ca-key.pem")).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_THAT(cluster::MakeAuthority(Path("ca"), kDay),
              StatusIs(Code::kInvalidArgument));
}

}  // namespace
}  // namespace berth::test
