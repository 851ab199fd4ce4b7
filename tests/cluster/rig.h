// Nodes and clients on loopback, with certificates of their own.

#ifndef BERTH_TESTS_CLUSTER_RIG_H_
#define BERTH_TESTS_CLUSTER_RIG_H_

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "berth/cluster.h"
#include "cluster/child.h"
#include "core/size.h"
#include "support/bytes.h"
#include "support/matchers.h"

namespace berth::test {

using Code = absl::StatusCode;
using Remote = RemoteRef<uint8_t>;
using internal::kKiB;
using internal::kMiB;
using testing::ElementsAre;
using testing::HasSubstr;

// A timeout for things that must happen, however loaded the machine is.
inline constexpr absl::Duration kLongTimeout = absl::Seconds(100);

// Polls `condition` until it is true. Returns false after kLongTimeout.
bool Eventually(const std::function<bool()>& condition);

// A new cluster's certificates, in a temporary folder that the destructor
// removes.
class Authority {
 public:
  Authority();
  Authority(const Authority&) = delete;
  Authority& operator=(const Authority&) = delete;
  ~Authority();

  const std::string& folder() const { return folder_; }
  Credentials credentials() const { return Credentials::In(folder_); }

 private:
  std::string folder_;
};

class ClusterTest : public testing::Test {
 protected:
  // Starts a node in this process. Like Serve, it returns the address and adds
  // it to `addresses_`.
  std::string AddNode(const std::string& devices, NodeOptions options = {});
  // Starts `berth serve`, with NAME=VALUE pairs added to its environment.
  std::string Serve(const std::string& devices,
                    const std::vector<std::string>& flags = {},
                    const std::vector<std::string>& environment = {});

  // Connects to all of `addresses_`, unless the options name some.
  absl::StatusOr<Cluster> TryConnect(ClusterOptions options = {}) const;
  Cluster Connect(ClusterOptions options = {}) const;

  const Authority authority_;
  std::vector<std::string> addresses_;
  std::deque<ClusterNode> nodes_;
  std::deque<Child> servers_;
};

// These throw on failure, which fails the test.
Remote Allocate(const Cluster& cluster, size_t bytes,
                const AllocateOptions& options = {});
Future<void> Upload(const Cluster& cluster, const Remote& to, Bytes bytes);
Bytes Download(const Cluster& cluster, const Remote& from);
// The bytes that all clients hold on the nodes that answer. Fails if none does.
uint64_t BytesInUse(const Cluster& cluster);
size_t NodesUp(const Cluster& cluster);

// Fails unless a new buffer can be allocated, written and read back.
void ExpectServes(const Cluster& cluster, const AllocateOptions& options = {});

}  // namespace berth::test

#endif  // BERTH_TESTS_CLUSTER_RIG_H_
