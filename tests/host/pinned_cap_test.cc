#include <filesystem>
#include <fstream>

#include "core/size.h"
#include "host/pinned_pool.h"
#include "support/matchers.h"

namespace berth::internal {
namespace {

namespace fs = std::filesystem;

class PinnedCapTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root_); }

  void Write(const fs::path& file, const std::string& text) {
    fs::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file) << text;
  }
  MemoryLimit Limit() const { return ReadMemoryLimit(root_, 128 * kGiB); }

 private:
  const fs::path root_ = fs::path(testing::TempDir()) /
                         ("berth-cgroup-" + std::to_string(getpid()));
};

TEST_F(PinnedCapTest, H7_StaysUnderAnAncestorCgroupsLimit) {
  Write("proc/self/cgroup", "0::/pod/app\n");
  Write("sys/fs/cgroup/pod/memory.max", "2147483648\n");
  Write("sys/fs/cgroup/pod/app/memory.max", "max\n");
  EXPECT_EQ(*PinnedCap(0, Limit()), 512 * kMiB);
  EXPECT_EQ(*PinnedCap(kGiB, Limit()), kGiB);
  EXPECT_THAT(
      PinnedCap(3 * kGiB, Limit()),
      test::StatusIs(absl::StatusCode::kInvalidArgument,
                     testing::AllOf(testing::HasSubstr("pod/memory.max"),
                                    testing::HasSubstr("2147483648"))));
}

TEST_F(PinnedCapTest, H7_ReadsVersionOneWhereTheGroupIsMountedAtTheTop) {
  Write("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc\n");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "2147483648\n");
  EXPECT_EQ(Limit().bytes, 2 * kGiB);
}

TEST_F(PinnedCapTest, WithoutACgroupTheHostIsTheLimit) {
  EXPECT_EQ(*PinnedCap(0, Limit()), 32 * kGiB);
}

}  // namespace
}  // namespace berth::internal
