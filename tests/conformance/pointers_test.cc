// Service::Locate and Service::Pin.

#include <sys/mman.h>

#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "conformance/conformance.h"

namespace berth::test {
namespace {

using PointersTest = Conformance;
using testing::FieldsAre;

std::shared_ptr<uint8_t> MapPages(size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return {static_cast<uint8_t*>(data),
          [bytes](uint8_t* pages) { munmap(pages, bytes); }};
}

TEST_F(PointersTest, LocateReportsAPointersMemoryKindAndDevice) {
  Start(2, 64 * kMiB);
  const int ordinal = device(1).properties().ordinal;
  for (const AllocationKind kind :
       {AllocationKind::kPooled, AllocationKind::kDedicated}) {
    const auto buffer = Must(device(1).Allocate<uint8_t>(100, {.kind = kind}));
    EXPECT_THAT(
        Must(service().Locate(buffer.data() + 99)),
        FieldsAre(MemoryKind::kDevice, true, 1, BackendName(), ordinal));
  }
  const PinnedBuf<uint8_t> pinned = Pinned(100);
  EXPECT_THAT(Must(service().Locate(&pinned[99])),
              FieldsAre(MemoryKind::kPinned, true, -1, "", -1));
  EXPECT_THAT(Must(service().Locate(&ordinal)),
              FieldsAre(MemoryKind::kOrdinary, false, -1, "", -1));
  EXPECT_EQ(Must(service().Locate(nullptr)).kind, MemoryKind::kOrdinary);
}

TEST_F(PointersTest, KeepAliveIsReleasedAfterUnpinning) {
  Start(1, 64 * kMiB);
  const std::shared_ptr<uint8_t> pages = MapPages(kMiB);
  const std::span range(pages.get() + 3, kMiB - 7);
  NEEDS(pinning, service().Pin(range).Get());
  FillPattern(range, 1);
  std::optional<MemoryKind> at_release;
  Owner keep_alive(pages.get(), [&](const void*) {
    at_release = Must(service().Locate(range.data())).kind;
  });
  PinnedBuf<uint8_t> pinned = Must(service().Pin(range, std::move(keep_alive)));
  EXPECT_EQ(pinned.data(), range.data());
  EXPECT_EQ(Must(service().Locate(&range.back())).kind, MemoryKind::kPinned);

  const DeviceRef<uint8_t> buffer = OnDevice(range.size());
  Future<void> up = service().Copy(buffer, std::exchange(pinned, {}));
  ASSERT_OK(up.Get());
  EXPECT_EQ(at_release, MemoryKind::kOrdinary);
  EXPECT_TRUE(HasPattern(buffer, 1));
}

TEST_F(PointersTest, PinningARangeTwiceSharesItAndAnOverlapIsRefused) {
  Start(1, 64 * kMiB);
  const std::shared_ptr<uint8_t> pages = MapPages(2 * kMiB);
  const std::span range(pages.get(), kMiB);
  NEEDS(pinning, service().Pin(range).Get());
  FillPattern(range, 1);
  PinnedBuf<uint8_t> first = Must(service().Pin(range, pages));
  PinnedBuf<uint8_t> again = Must(service().Pin(range, pages));
  const auto refused = std::make_shared<int>();
  EXPECT_THAT(
      service().Pin(std::span(pages.get() + kMiB - 1, 4096), refused).Get(),
      StatusIs(
          Code::kInvalidArgument,
          AllOf(HasSubstr("4096 bytes"), HasSubstr("overlaps the 1048576"))));
  EXPECT_EQ(refused.use_count(), 1);
  const PinnedBuf<uint8_t> pooled = Pinned(8);
  EXPECT_THAT(service().Pin(std::span(pooled)).Get(),
              StatusIs(Code::kInvalidArgument, HasSubstr("pool")));

  for (PinnedBuf<uint8_t>* handle : {&first, &again}) {
    const DeviceRef<uint8_t> buffer = OnDevice(kMiB);
    EXPECT_EQ(Must(service().Locate(range.data())).kind, MemoryKind::kPinned);
    EXPECT_OK(service().Copy(buffer, *handle).Get());
    EXPECT_TRUE(HasPattern(buffer, 1));
    *handle = {};
  }
  EXPECT_EQ(pages.use_count(), 1);
  EXPECT_OK(service().Pin(std::span(pages.get(), 2 * kMiB)).Get());
}

TEST_F(PointersTest, CopiesAcrossTwoAdjacentPinnedRangesGiveTheRightBytes) {
  Start(1, 64 * kMiB);
  constexpr size_t kHalf = 64 * kMiB;
  constexpr size_t kReach = 16 * kKiB;
  const std::shared_ptr<uint8_t> pages = MapPages(2 * kHalf);
  NEEDS(pinning, service().Pin(std::span(pages.get(), kHalf)).Get());
  const auto below = Must(service().Pin(std::span(pages.get(), kHalf), pages))
                         .Slice(kHalf - kReach, kReach);
  const auto above =
      Must(service().Pin(std::span(pages.get() + kHalf, kHalf), pages))
          .Slice(0, kReach);
  const std::span across(below.data(), 2 * kReach);
  const DeviceRef<uint8_t> buffer = OnDevice(across.size());

  FillPattern(across, 1);
  EXPECT_OK(service().Copy(buffer, HostBuf<uint8_t>::Borrow(across)).Get());
  EXPECT_TRUE(HasPattern(buffer, 1));

  // CopyMany makes sure that both pinned ranges are in one batch.
  FillPattern(across, 2);
  EXPECT_OK(service()
                .CopyMany(CopyList()
                              .Add(buffer.Slice(0, kReach), below)
                              .Add(buffer.Slice(kReach, kReach), above))
                .Get());
  EXPECT_TRUE(HasPattern(buffer, 2));
  FillPattern(across, 3);
  Future<void> low = service().Copy(below, buffer.Slice(0, kReach));
  EXPECT_OK(service().Copy(above, buffer.Slice(kReach, kReach)).Get());
  EXPECT_OK(low.Get());
  EXPECT_TRUE(SameBytes(across, Pattern(across.size(), 2)));
}

TEST_F(PointersTest, AReadOnlyMappingCanBePinned) {
  Start(1, 64 * kMiB);
  const std::shared_ptr<uint8_t> pages = MapPages(kMiB);
  FillPattern({pages.get(), kMiB}, 1);
  ASSERT_EQ(mprotect(pages.get(), kMiB, PROT_READ), 0);
  const std::span<const uint8_t> range(pages.get(), kMiB);
  NEEDS(read_only_pinning,
        service().Pin(range, pages, {.read_only = true}).Get());
  const PinnedBuf<const uint8_t> pinned =
      Must(service().Pin(range, pages, {.read_only = true}));
  const DeviceRef<uint8_t> buffer = OnDevice(kMiB);
  EXPECT_OK(service().Copy(buffer, pinned).Get());
  EXPECT_TRUE(HasPattern(buffer, 1));
  EXPECT_THAT(service().Pin(std::span(pages.get(), 1)).Get(),
              StatusIs(Code::kInvalidArgument, HasSubstr("as read-only")));
  EXPECT_THAT(service()
                  .Pin(std::span(pages.get(), 1), nullptr, {.read_only = true})
                  .Get(),
              StatusIs(Code::kInvalidArgument, HasSubstr("const")));
}

}  // namespace
}  // namespace berth::test
