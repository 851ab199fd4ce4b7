// Peers without a valid certificate, and unusable credential files.

#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "cluster/identity/openssl.h"
#include "cluster/logged_node.h"
#include "cluster/rig.h"
#include "cluster/transport/address.h"
#include "cluster/transport/socket.h"
#include "limits/process.h"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using cluster::Owned;

// A valid client connects first, and TearDown checks that it was not disturbed.
class UnauthenticatedPeersTest : public LoggedNodeTest {
 protected:
  void TearDown() override {
    EXPECT_THAT(Download(cluster_, buffer_), ElementsAre(0, 0, 0));
    ExpectServes(Connect());
    nodes_[0].Shutdown();
  }

  FileDescriptor OpenSocket() const {
    FileDescriptor socket =
        cluster::ConnectTo(*cluster::HostPort::Parse(address_), [] {
          return false;
        }).value();
    fcntl(socket.get(), F_SETFL, 0);
    return socket;
  }

  static void AwaitClose(const FileDescriptor& socket) {
    std::array<char, 256> ignored;
    while (recv(socket.get(), ignored.data(), ignored.size(), 0) > 0) {
    }
  }

  // Whether the node sends any data to a TLS client that shows that
  // certificate, or none, and does not verify the node's.
  bool Accepts(const Credentials* shown) const {
    std::signal(SIGPIPE, SIG_IGN);
    const Owned<SSL_CTX, SSL_CTX_free> context(
        SSL_CTX_new(TLS_client_method()));
    if (shown != nullptr) {
      SSL_CTX_use_certificate_chain_file(context.get(),
                                         shown->certificate.c_str());
      SSL_CTX_use_PrivateKey_file(context.get(), shown->key.c_str(),
                                  SSL_FILETYPE_PEM);
    }
    const FileDescriptor socket = OpenSocket();
    const Owned<SSL, SSL_free> tls(SSL_new(context.get()));
    SSL_set_fd(tls.get(), socket.get());
    char byte = 0;
    const bool accepts =
        SSL_connect(tls.get()) == 1 && SSL_read(tls.get(), &byte, 1) == 1;
    ERR_clear_error();
    return accepts;
  }

  const Cluster cluster_ = Connect();
  const Remote buffer_ = Allocate(cluster_, 3);
};

TEST_F(UnauthenticatedPeersTest, WithNoCertificateAreRefused) {
  const Credentials ours = authority_.credentials();
  EXPECT_TRUE(Accepts(&ours));
  EXPECT_FALSE(Accepts(nullptr));
  EXPECT_TRUE(Logs("did not return a certificate"));
}

TEST_F(UnauthenticatedPeersTest, FromAnotherAuthorityAreRefused) {
  const Authority other;
  const Credentials theirs = other.credentials();
  EXPECT_FALSE(Accepts(&theirs));
  EXPECT_TRUE(Logs("certificate verify failed"));
  EXPECT_THAT(TryConnect({.credentials = theirs}),
              StatusIs(Code::kUnauthenticated, HasSubstr(address_)));
}

TEST_F(UnauthenticatedPeersTest,
       ThatDoNotSpeakTlsAreRefusedAndLeaveNothingOpen) {
  const auto before = OpenDescriptors();
  for (int seed = 0; seed < 20; ++seed) {
    const FileDescriptor socket = OpenSocket();
    const Bytes noise = Pattern(4096, seed);
    send(socket.get(), noise.data(), noise.size(), MSG_NOSIGNAL);
    shutdown(socket.get(), SHUT_WR);
    AwaitClose(socket);
    ExpectServes(cluster_);
  }
  EXPECT_TRUE(Logs("TLS failed"));
  EXPECT_TRUE(Eventually([&] { return OpenDescriptors() <= before; }));
}

TEST_F(UnauthenticatedPeersTest, ThatSayNothingCannotKeepAClientOut) {
  std::vector<FileDescriptor> idle;
  idle.reserve(300);
  for (int i = 0; i < 300; ++i) idle.push_back(OpenSocket());
  AwaitClose(idle.front());
  EXPECT_TRUE(Logs("later handshakes"));
  ExpectServes(Connect());
}

TEST_F(UnauthenticatedPeersTest, AreRefusedWhileTheNodesKeyIsGone) {
  const std::string key = authority_.credentials().key;
  fs::rename(key, key + ".away");
  AwaitClose(OpenSocket());
  EXPECT_TRUE(Logs("credentials have changed"));
  fs::rename(key + ".away", key);
}

using CredentialsTest = ClusterTest;

// Writes a self-signed certificate for the key, which expired an hour ago.
void WriteExpired(const std::string& key_path, const std::string& path) {
  using File = cluster::Owned<BIO, BIO_free>;
  const cluster::Owned<EVP_PKEY, EVP_PKEY_free> key(
      PEM_read_bio_PrivateKey(File(BIO_new_file(key_path.c_str(), "r")).get(),
                              nullptr, nullptr, nullptr));
  const cluster::Owned<X509, X509_free> expired(X509_new());
  constexpr int kHour = 3600;
  X509_gmtime_adj(X509_getm_notBefore(expired.get()), -kHour - 1);
  X509_gmtime_adj(X509_getm_notAfter(expired.get()), -kHour);
  ASSERT_EQ(X509_set_pubkey(expired.get(), key.get()), 1);
  ASSERT_GT(X509_sign(expired.get(), key.get(), EVP_sha256()), 0);
  ASSERT_EQ(PEM_write_bio_X509(File(BIO_new_file(path.c_str(), "w")).get(),
                               expired.get()),
            1);
}

TEST_F(CredentialsTest, UnusableFilesAreNamedBeforeAnythingStarts) {
  const Authority other;
  const auto [authority, certificate, key, revocations] =
      authority_.credentials();
  const std::string folder = authority_.folder();
  const std::string junk = folder + "/junk";
  std::ofstream(junk) << "junk";
  const std::string expired = folder + "/expired.pem";
  WriteExpired(key, expired);
  const std::pair<Credentials, const char*> cases[] = {
      {{}, "berth certs"},
      {{"", certificate, key}, "authority file"},
      {{authority, folder + "/absent", key}, "No such file"},
      {{authority, certificate, folder}, "not a regular file"},
      {{junk, certificate, key}, "authority file"},
      {{authority, junk, key}, "certificate file"},
      {{authority, certificate, other.credentials().key}, "key file"},
      {{other.credentials().authority, certificate, key}, "does not vouch"},
      {{expired, expired, key}, "has expired"},
  };
  const std::string address = AddNode("cpu=1MiB");
  for (const auto& [credentials, text] : cases) {
    const auto refused = StatusIs(Code::kInvalidArgument, HasSubstr(text));
    EXPECT_THAT(Cluster::Connect({{address}, credentials}), refused);
    // The port is taken, so listening before the check would give another
    // error.
    EXPECT_THAT(
        ClusterNode::Start({.address = address, .credentials = credentials}),
        refused);
  }
}

TEST_F(CredentialsTest, AreMadePrivateAndNeverReplaced) {
  const Credentials made = authority_.credentials();
  EXPECT_EQ(fs::status(made.key).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  fs::remove(made.authority);
  EXPECT_THAT(MakeCredentials(authority_.folder()),
              StatusIs(Code::kInvalidArgument, HasSubstr("File exists")));
  EXPECT_FALSE(fs::exists(made.authority));
  EXPECT_TRUE(fs::exists(made.certificate));
  EXPECT_THAT(MakeCredentials(authority_.folder(), absl::ZeroDuration()),
              StatusIs(Code::kInvalidArgument, HasSubstr("lifetime")));
}

}  // namespace
}  // namespace berth::test
