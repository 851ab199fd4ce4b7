// No tenant sees what another left in memory.

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory_resource>
#include <string_view>

#include "conformance/conformance.h"

namespace berth::test {
namespace {

class TenantBytesTest : public Conformance {
 protected:
  // Each test's pool is this small, so that memory must be reused.
  static constexpr size_t kPoolBytes = 4 * kMiB;

  DeviceRef<uint8_t> Take(std::string_view tenant, size_t bytes = kPoolBytes) {
    return Must(device().Allocate<uint8_t>(bytes, {.tenant = tenant}));
  }
  void Write(const DeviceRef<uint8_t>& buffer) {
    EXPECT_OK(service().Fill(buffer, 7).Get());
  }
  testing::AssertionResult IsAll(const DeviceRef<uint8_t>& buffer,
                                 uint8_t value) {
    return SameBytes(Download(buffer), Bytes(buffer.size(), value));
  }
};

TEST_F(TenantBytesTest, DeviceMemoryIsZeroedAtEachChangeOfTenant) {
  Start(1, kPoolBytes);
  Write(Take(""));
  for (const char* tenant : {"a", "b", "", "b"}) {
    const DeviceRef<uint8_t> buffer = Take(tenant);
    EXPECT_TRUE(IsAll(buffer, 0)) << '"' << tenant << '"';
    Write(buffer);
  }
}

TEST_F(TenantBytesTest, OnlyBytesThatAnotherTenantUsedAreZeroed) {
  Start(1, kPoolBytes);
  constexpr size_t kPart = kPoolBytes / 4;
  std::vector<std::pair<const uint8_t*, uint8_t>> expected;
  {
    std::vector<DeviceRef<uint8_t>> parts;
    for (const std::string_view tenant : {"a", "b", "a", ""}) {
      Write(parts.emplace_back(Take(tenant, kPart)));
      expected.emplace_back(parts.back().data(), tenant == "a" ? 7 : 0);
    }
  }
  const DeviceRef<uint8_t> whole = Take("a");
  if (!can().virtual_memory) {
    // The small slabs were freed to the driver, and one new slab allocated.
    EXPECT_TRUE(IsAll(whole, 0));
    return;
  }
  for (const auto& [data, value] : expected)
    EXPECT_TRUE(IsAll(whole.Slice(data - whole.data(), kPart), value));
}

TEST_F(TenantBytesTest, ACopyThatOutlastsItsHandleLeaksNoBytesToTheNextTenant) {
  Start(1, kPoolBytes);
  Future<void> upload =
      service().Copy(Take("a"), HostBuf(Pattern(kPoolBytes, 1)));
  EXPECT_TRUE(IsAll(Take("b"), 0));
  EXPECT_OK(upload.Get());
}

TEST_F(TenantBytesTest, GroupMembersAreZeroedAtAChangeOfTenant) {
  Start(1, kPoolBytes);
  Write(Take("a"));
  const std::array sizes = {kPoolBytes / 2, kPoolBytes / 2};
  for (const DeviceRef<uint8_t>& member : Must(service().AllocateGroup<uint8_t>(
           sizes, Spread::kOneDevice, {.tenant = "b"}))) {
    EXPECT_TRUE(IsAll(member, 0));
  }
}

TEST_F(TenantBytesTest, PinnedMemoryIsZeroedBetweenTenantsAndHasNoQuota) {
  // Small pinned buffers are zeroed on the caller's thread, large ones by a
  // worker.
  for (const size_t bytes : {4 * kKiB, kPoolBytes}) {
    Start(1, kPoolBytes,
          {.max_pinned_bytes = kPoolBytes, .tenant_quotas = {{"a", 1}}});
    std::ranges::fill(Pinned(bytes), 7);
    for (const char* tenant : {"a", "b", ""}) {
      const PinnedBuf<uint8_t> buffer =
          Must(service().AllocatePinned<uint8_t>(bytes, {.tenant = tenant}));
      EXPECT_TRUE(SameBytes(buffer, Bytes(bytes))) << '"' << tenant << '"';
      EXPECT_EQ(Must(service().HostSnapshot()).at(0).tenant, tenant);
      std::ranges::fill(buffer, 7);
    }
    EXPECT_TRUE(SameBytes(Pinned(bytes), Bytes(bytes, 7)));
  }
}

TEST_F(TenantBytesTest, APinnedResourceKeepsItsTenantsName) {
  Start(1, kPoolBytes);
  const std::string name(40, 'a');
  PinnedResource resource(service(), {.tenant = std::string(name)});
  const std::pmr::vector<int> values(10, &resource);
  EXPECT_EQ(Must(service().HostSnapshot()).at(0).tenant, name);
}

TEST_F(TenantBytesTest, LockedPagesThatWereGivenBackShowNothing) {
  if (BackendName() != "cpu") GTEST_SKIP() << "only host memory can be locked";
  Start(1, kPoolBytes);
  {
    const DeviceRef<uint8_t> buffer = Take("a", 4096);
    Write(buffer);
    // The system call, since the sanitizers make mlock do nothing.
    if (syscall(SYS_mlock, buffer.data(), buffer.size()) != 0)
      GTEST_SKIP() << "this process may not lock memory";
  }
  ASSERT_OK(device().EmptyCache().Get());
  EXPECT_TRUE(IsAll(Take("b", 4096), 0));
}

}  // namespace
}  // namespace berth::test
