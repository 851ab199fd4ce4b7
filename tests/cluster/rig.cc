#include "cluster/rig.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "absl/time/clock.h"

namespace berth::test {

bool Eventually(const std::function<bool()>& condition) {
  const absl::Time deadline = absl::Now() + kLongTimeout;
  while (!condition()) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(5));
  }
  return true;
}

Authority::Authority() : folder_(testing::TempDir() + "berth-certs-XXXXXX") {
  BERTH_CHECK(mkdtemp(folder_.data()) != nullptr);
  BERTH_CHECK(MakeCredentials(folder_).ok());
}

Authority::~Authority() { std::filesystem::remove_all(folder_); }

std::string ClusterTest::AddNode(const std::string& devices,
                                 NodeOptions options) {
  options.service.devices = devices;
  if (options.address == NodeOptions().address) options.address = ":0";
  if (options.credentials.key.empty())
    options.credentials = authority_.credentials();
  if (options.lease == NodeOptions().lease) options.lease = kLongTimeout;
  nodes_.push_back(ClusterNode::Start(options).value());
  return addresses_.emplace_back(nodes_.back().address());
}

std::string ClusterTest::Serve(const std::string& devices,
                               const std::vector<std::string>& flags,
                               const std::vector<std::string>& environment) {
  std::vector<std::string> words = {BERTH_PROGRAM, "serve",
                                    "--devices",   devices,
                                    "--certs",     authority_.folder()};
  words.insert(words.begin(), environment.begin(), environment.end());
  words.insert(words.begin(), "/usr/bin/env");
  words.insert(words.end(), flags.begin(), flags.end());
  if (std::ranges::count(flags, "--listen") == 0) {
    words.insert(words.end(), {"--listen", ":0"});
  }
  if (std::ranges::count(flags, "--lease") == 0) {
    words.insert(words.end(), {"--lease", absl::FormatDuration(kLongTimeout)});
  }
  const std::string line = servers_.emplace_back(words).ReadLine();
  EXPECT_THAT(line, HasSubstr("listening on 127.0.0.1:"));
  return addresses_.emplace_back(line.substr(line.rfind(' ') + 1));
}

absl::StatusOr<Cluster> ClusterTest::TryConnect(ClusterOptions options) const {
  if (options.addresses.empty()) options.addresses = addresses_;
  if (options.credentials.key.empty()) {
    options.credentials = authority_.credentials();
  }
  if (options.node_timeout == ClusterOptions().node_timeout) {
    options.node_timeout = kLongTimeout;
  }
  return Cluster::Connect(options);
}

Cluster ClusterTest::Connect(ClusterOptions options) const {
  return TryConnect(std::move(options)).value();
}

Remote Allocate(const Cluster& cluster, size_t bytes,
                const AllocateOptions& options) {
  return cluster.Allocate<uint8_t>(bytes, options).Get().value();
}

Future<void> Upload(const Cluster& cluster, const Remote& to, Bytes bytes) {
  return cluster.Copy(to, HostBuf(std::move(bytes)));
}

Bytes Download(const Cluster& cluster, const Remote& from) {
  Bytes bytes(from.size(), 0xEE);
  EXPECT_OK(cluster.Copy(HostBuf<uint8_t>::Borrow(bytes), from).Get());
  return bytes;
}

uint64_t BytesInUse(const Cluster& cluster) {
  uint64_t bytes = 0;
  const std::vector<NodeStats> nodes = cluster.Stats().Get().value();
  EXPECT_THAT(nodes,
              testing::Contains(testing::Field(&NodeStats::status, IsOk())));
  for (const NodeStats& node : nodes) {
    for (const RemoteDevice& device : node.devices) {
      bytes += device.memory.requested_bytes.current;
    }
  }
  return bytes;
}

size_t NodesUp(const Cluster& cluster) {
  return std::ranges::count(cluster.Stats().Get().value(), absl::OkStatus(),
                            &NodeStats::status);
}

void ExpectServes(const Cluster& cluster, const AllocateOptions& options) {
  const Bytes bytes = Pattern(100 * kKiB, 1);
  const Remote buffer = Allocate(cluster, bytes.size(), options);
  EXPECT_OK(Upload(cluster, buffer, bytes).Get());
  EXPECT_TRUE(SameBytes(Download(cluster, buffer), bytes));
}

}  // namespace berth::test
