#include <fcntl.h>

#include <functional>
#include <string>
#include <vector>

#include "berth/berth.h"
#include "berth/recorder.h"
#include "berth/sharing.h"
#include "cluster/rig.h"
#include "limits/process.h"

namespace berth::test {
namespace {

absl::Status WithDescriptorsLeft(int left,
                                 const std::function<absl::Status()>& call) {
  const LoweredLimit limit(RLIMIT_NOFILE, 64);
  std::vector<FileDescriptor> held;
  for (int next = 0; (next = open("/dev/null", O_RDONLY)) >= 0;)
    held.emplace_back(next);
  held.resize(held.size() - left);
  return call();
}

// Expects that `call` works with `enough` free file descriptors, fails naming
// `ulimit -n` with fewer, and leaks none.
void ExpectNeeds(int enough, const std::function<absl::Status()>& call) {
  const ptrdiff_t before = OpenDescriptors();
  for (int left = 0; left < enough; ++left) {
    EXPECT_THAT(WithDescriptorsLeft(left, call),
                StatusIs(Code::kResourceExhausted,
                         HasSubstr("64 file descriptors (ulimit -n)")))
        << left << " left";
  }
  EXPECT_OK(WithDescriptorsLeft(enough, call));
  EXPECT_TRUE(Eventually([&] { return OpenDescriptors() <= before; }));
}

class DescriptorsTest : public ClusterTest {
 protected:
  void SetUp() override {
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "UBSan needs a pipe of its own to check a virtual call";
#endif
  }
};

TEST_F(DescriptorsTest, ConnectingNeedsFiveDescriptorsOrNamesTheLimit) {
  Serve("cpu=1MiB");
  ExpectNeeds(5, [&] { return TryConnect().status(); });
}

TEST_F(DescriptorsTest, JoiningANodeNeedsTwoDescriptorsOrNamesTheLimit) {
  Serve("cpu=1MiB");
  const Cluster cluster = Connect();
  const std::string other = Serve("cpu=1MiB");
  const auto join = [&] { return cluster.Join(other).Get(); };
  for (const int left : {0, 1}) {
    EXPECT_THAT(WithDescriptorsLeft(left, join),
                StatusIs(Code::kResourceExhausted, HasSubstr("ulimit -n")));
  }
  EXPECT_OK(WithDescriptorsLeft(2, join));
}

TEST_F(DescriptorsTest, ANodeNeedsFiveDescriptorsOrNamesTheLimit) {
  ExpectNeeds(5, [&] {
    NodeOptions options;
    options.service.devices = "cpu=1MiB";
    options.address = ":0";
    options.credentials = authority_.credentials();
    return ClusterNode::Start(options).status();
  });
}

TEST_F(DescriptorsTest, AServiceNeedsTwoDescriptorsOrNamesTheLimit) {
  ExpectNeeds(2,
              [] { return Service::Start({.devices = "cpu=1MiB"}).status(); });
}

TEST_F(DescriptorsTest, WritingAFileNeedsOneDescriptorOrNamesTheLimit) {
  const Service service = Service::Start({.devices = "cpu=1MiB"}).value();
  const std::string folder = authority_.folder();
  ExpectNeeds(
      1, [&] { return Recorder::Start(service, folder + "/trace").status(); });
  ExpectNeeds(1, [&] { return MakeCredentials(folder + "/new").status(); });
}

}  // namespace
}  // namespace berth::test
