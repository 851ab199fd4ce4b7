// The pinned pool.

#include <memory_resource>
#include <new>
#include <numeric>

#include "conformance/conformance.h"

namespace berth::test {
namespace {

using PinnedTest = Conformance;

TEST_F(PinnedTest, SizesJustOverAPowerOfTwoLoseLittleToRounding) {
  constexpr uint64_t kCap = 128 * kMiB;
  Start(1, 8 * kMiB, {.max_pinned_bytes = kCap});
  for (const size_t bytes : {64 * kKiB + 1, kMiB + 1, 16 * kMiB + 1}) {
    std::vector<PinnedBuf<uint8_t>> held;
    while (true) {
      auto buffer = service().AllocatePinned<uint8_t>(bytes).Get();
      if (!buffer.ok()) break;
      held.push_back(*buffer);
    }
    // Without virtual memory, the end of each slab may be lost too.
    EXPECT_GT(static_cast<double>((held.size() + 1) * bytes),
              (can().pinned_virtual_memory ? 0.98 : 0.9) * kCap)
        << bytes;
  }
}

TEST_F(PinnedTest, AFullPoolTimesOutOrRefusesAtOnce) {
  Start(1, 8 * kMiB, {.max_pinned_bytes = 64 * kMiB});
  PinnedBuf<uint8_t> all = Pinned(64 * kMiB);
  EXPECT_THAT(
      service()
          .AllocatePinned<uint8_t>(kMiB, {.wait = absl::Milliseconds(100)})
          .Get(),
      StatusIs(Code::kDeadlineExceeded));

  auto never =
      service().AllocatePinned<uint8_t>(65 * kMiB, {.wait = kLongWait});
  EXPECT_TRUE(never.ready());
  EXPECT_THAT(never.Get(),
              StatusIs(Code::kResourceExhausted, HasSubstr("67108864")));

  auto waiter = service().AllocatePinned<uint8_t>(kMiB, {.wait = kLongWait});
  all = {};
  EXPECT_OK(waiter.Get());
}

TEST_F(PinnedTest, PageableCopiesRunWhileTheUserHoldsTheWholePool) {
  Start(1, 128 * kMiB, {.max_pinned_bytes = 64 * kMiB});
  const PinnedBuf<uint8_t> all = Pinned(64 * kMiB);
  const DeviceRef<uint8_t> source = DevicePattern(48 * kMiB, 1);
  const DeviceRef<uint8_t> target = OnDevice(48 * kMiB);
  const HostBuf<uint8_t> result(48 * kMiB);

  Future<void> up = service().Copy(target, HostBuf(Pattern(48 * kMiB, 2)));
  Future<void> down = service().Copy(result, source);
  EXPECT_OK(up.Get());
  EXPECT_OK(down.Get());
  EXPECT_TRUE(SameBytes(result, Pattern(48 * kMiB, 1)));
  EXPECT_TRUE(HasPattern(target, 2));
}

TEST_F(PinnedTest, CachedMemoryIsGrantedAtTheCallAndFreedOnRequest) {
  Start(1, 8 * kMiB);
  Pinned(8 * kMiB);
  auto cached = service().AllocatePinned<uint8_t>(8 * kMiB);
  EXPECT_TRUE(cached.ready());
  EXPECT_OK(cached.Get());
  EXPECT_GE(HostStats().reserved_bytes.current, 8 * kMiB);
  EXPECT_OK(service().EmptyHostCache().Get());
  EXPECT_EQ(HostStats().reserved_bytes.current, 0);
}

TEST_F(PinnedTest, RefusesADeviceThatIsNotThere) {
  Start(2, 8 * kMiB);
  EXPECT_OK(service().AllocatePinned<int>(1, {.near_device = 1}).Get());
  EXPECT_THAT(service().AllocatePinned<int>(1, {.near_device = 2}).Get(),
              StatusIs(Code::kOutOfRange, HasSubstr("near_device is 2")));
}

TEST_F(PinnedTest, WorksAsAMemoryResource) {
  Start(1, 8 * kMiB, {.max_pinned_bytes = 8 * kMiB});
  PinnedResource resource(service());
  {
    std::pmr::vector<int> values(2000, &resource);
    std::iota(values.begin(), values.end(), 0);
    EXPECT_EQ(HostStats().requested_bytes.current, 8000);

    const auto buffer = Must(service().Allocate<int>(1000));
    const std::span<int> all(values);
    service().Copy(buffer, resource.Share(all.first(1000))).Detach();
    ASSERT_OK(service().Copy(resource.Share(all.last(1000)), buffer).Get());
    EXPECT_EQ(values[1999], 999);

    std::vector<int> elsewhere(4);
    EXPECT_FALSE(resource.Share(std::span(elsewhere)).ok());
    EXPECT_THROW(values.resize(4 * kMiB), std::bad_alloc);
  }
  EXPECT_EQ(HostStats().buffers.current, 0);
}

}  // namespace
}  // namespace berth::test
