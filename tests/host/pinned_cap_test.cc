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
  int Cores() const { return UsableCores(root_, 64); }
  std::string ThreadLimits() const { return DescribeThreadLimits(root_); }

 private:
  const fs::path root_ = fs::path(testing::TempDir()) /
                         ("berth-cgroup-" + std::to_string(getpid()));
};

TEST_F(PinnedCapTest, StaysUnderAnAncestorCgroupsLimit) {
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

TEST_F(PinnedCapTest, ReadsACgroupV1LimitMountedAtTheRoot) {
  Write("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc\n");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "2147483648\n");
  EXPECT_EQ(Limit().bytes, 2 * kGiB);
}

TEST_F(PinnedCapTest, StaysUnderMemoryHigh) {
  Write("proc/self/cgroup", "0::/app\n");
  Write("sys/fs/cgroup/app/memory.max", "4294967296\n");
  Write("sys/fs/cgroup/app/memory.high", "2147483648\n");
  EXPECT_EQ(*PinnedCap(0, Limit()), 512 * kMiB);
  EXPECT_THAT(Limit().source, testing::HasSubstr("app/memory.high"));
}

using CpuQuotaTest = PinnedCapTest;

TEST_F(CpuQuotaTest, TheSmallestAncestorQuotaIsRoundedUpToCores) {
  Write("proc/self/cgroup", "0::/pod/app\n");
  Write("sys/fs/cgroup/cpu.max", "10000000 100000\n");
  Write("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
  EXPECT_EQ(Cores(), 64);
  Write("sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
  EXPECT_EQ(Cores(), 2);
}

TEST_F(CpuQuotaTest, ReadsACgroupV1Quota) {
  Write("proc/self/cgroup", "3:cpuset:/other\n2:cpu,cpuacct:/app\n");
  for (const auto& [group, quota] :
       {std::pair(".", "-1"), {"app", "200000"}, {"other", "1000"}}) {
    const fs::path folder = fs::path("sys/fs/cgroup/cpu") / group;
    Write(folder / "cpu.cfs_quota_us", quota);
    Write(folder / "cpu.cfs_period_us", "100000");
  }
  EXPECT_EQ(Cores(), 2);
}

using ThreadLimitsTest = PinnedCapTest;

TEST_F(ThreadLimitsTest, NamesTheCgroupThatLimitsThreads) {
  Write("proc/self/cgroup", "0::/pod/app\n");
  Write("sys/fs/cgroup/pod/pids.max", "20\n");
  Write("sys/fs/cgroup/pod/app/pids.max", "max\n");
  EXPECT_THAT(ThreadLimits(), testing::EndsWith("pod/pids.max is 20"));
}

TEST_F(PinnedCapTest, WithoutACgroupTheCapIsAQuarterOfHostMemory) {
  EXPECT_EQ(*PinnedCap(0, Limit()), 32 * kGiB);
}

}  // namespace
}  // namespace berth::internal
