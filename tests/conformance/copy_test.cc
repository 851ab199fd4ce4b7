// Copy and CopyMany: the bytes that arrive, and the requests that are refused.

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <random>

#include "conformance/conformance.h"

namespace berth::test {
namespace {

using CopyTest = Conformance;

template <typename To, typename From>
concept Copyable = requires(Service service, To to, From from) {
  service.Copy(to, from);
};
static_assert(Copyable<DeviceRef<float>, HostBuf<const float>>);
static_assert(Copyable<PinnedBuf<Half>, DeviceRef<const Half>>);
static_assert(!Copyable<DeviceRef<float>, HostBuf<int>>);
static_assert(!Copyable<DeviceRef<Half>, PinnedBuf<BFloat16>>);
static_assert(!Copyable<DeviceRef<const float>, HostBuf<float>>);
static_assert(!Copyable<HostBuf<float>, PinnedBuf<float>>);

TEST_F(CopyTest, CarriesAnyTriviallyCopyableType) {
  struct alignas(512) Particle {
    Half mass;
    BFloat16 charge;
    std::array<char, 3> tag;
  };
  Start(1, 8 * kMiB);
  const auto first = Must(service().Allocate<char>(1));
  const auto buffer = Must(service().Allocate<Particle>(3));
  EXPECT_TRUE(buffer.As<Particle>().ok());
  const HostBuf<Particle> result(1);
  const std::vector<Particle> particles(3,
                                        {Half(1.5F), BFloat16(-2.F), {"ab"}});

  service().Copy(buffer, HostBuf<const Particle>::Borrow(particles)).Detach();
  ASSERT_OK(service().Copy(result, buffer.Slice(2, 1)).Get());
  EXPECT_EQ(static_cast<float>(result[0].mass), 1.5F);
  EXPECT_EQ(static_cast<float>(result[0].charge), -2.F);
  EXPECT_STREQ(result[0].tag.data(), "ab");
}

TEST_F(CopyTest, ChainedHostDeviceAndPeerCopiesKeepTheBytesAtEverySize) {
  Start(3, 128 * kMiB);
  uint64_t seed = 0;
  for (const size_t bytes :
       {size_t{1}, size_t{4097}, 2 * kMiB, 35 * kMiB + 3}) {
    SCOPED_TRACE(bytes);
    const Bytes data = Pattern(bytes, ++seed);
    const std::array hops = {OnDevice(bytes + 1).Slice(1, bytes),
                             OnDevice(bytes), OnDevice(bytes, 2),
                             OnDevice(bytes + 5, 1).Slice(5, bytes)};
    const PinnedBuf<uint8_t> pinned = Pinned(bytes);
    const HostBuf<uint8_t> owned(bytes);

    std::vector<Future<void>> copies;
    copies.push_back(
        service().Copy(hops[0], HostBuf<const uint8_t>::Borrow(data)));
    for (size_t i = 1; i < hops.size(); ++i) {
      copies.push_back(service().Copy(hops[i], hops[i - 1]));
    }
    copies.push_back(service().Copy(pinned, hops.back()));
    copies.push_back(service().Copy(owned, hops.back()));
    ASSERT_OK(GetAll(copies));
    EXPECT_TRUE(SameBytes(pinned, data));
    EXPECT_TRUE(SameBytes(owned, data));
  }
}

TEST_F(CopyTest, CopiesBetweenThisBackEndAndACpuDevice) {
  StartWith({.devices = "cpu=16MiB," + Devices(1, 16 * kMiB)});
  const DeviceRef<uint8_t> there = OnDevice(5 * kMiB, 1);
  const DeviceRef<uint8_t> back = OnDevice(5 * kMiB, 0);
  const PinnedBuf<uint8_t> result = Pinned(5 * kMiB);
  service().Copy(there, DevicePattern(5 * kMiB, 1)).Detach();
  service().Copy(back, there).Detach();
  ASSERT_OK(service().Copy(result, back).Get());
  EXPECT_TRUE(SameBytes(result, Pattern(5 * kMiB, 1)));
}

TEST_F(CopyTest, RefusesWrongRequestsAtOnce) {
  Start(1, 8 * kMiB);
  const DeviceRef<uint8_t> buffer = OnDevice(100);
  Service other = Must(Service::Start({.devices = "cpu=1MiB"}));
  const auto expect_refusal = [](Future<void> copy, Code code,
                                 const char* text) {
    EXPECT_TRUE(copy.ready());
    EXPECT_THAT(copy.Get(), StatusIs(code, HasSubstr(text)));
  };
  expect_refusal(service().Copy(buffer, Pinned(99)), Code::kInvalidArgument,
                 "100 elements and the source 99");
  expect_refusal(service().Copy(buffer.Slice(0, 60), buffer.Slice(40, 60)),
                 Code::kInvalidArgument, "overlap: 60 bytes");
  expect_refusal(service().Copy(buffer, DeviceRef<uint8_t>()),
                 Code::kInvalidArgument,
                 "source: the handle refers to nothing");
  expect_refusal(other.Copy(buffer, HostBuf<uint8_t>(100)),
                 Code::kInvalidArgument, "another service");
  expect_refusal(service().Copy(buffer, Pinned(100),
                                {.deadline = absl::Now() - absl::Seconds(1)}),
                 Code::kDeadlineExceeded, "before it was sent");
  expect_refusal(device(1).Synchronize(), Code::kOutOfRange,
                 "no device 1; the service has 1");
}

TEST_F(CopyTest, WrapsForeignMemoryAndKeepsItsOwner) {
  Start(1, 8 * kMiB);
  auto owner = std::make_shared<DeviceRef<uint8_t>>(OnDevice(kMiB));
  const std::weak_ptr<void> watch = owner;
  DeviceRef<uint8_t> wrapped = device().Wrap(owner->data(), kMiB, owner);
  owner = nullptr;
  ASSERT_OK(wrapped.status());

  const PinnedBuf<uint8_t> result = Pinned(kMiB);
  service().Copy(wrapped, PinnedPattern(kMiB, 1)).Detach();
  Future<void> down = service().Copy(result, wrapped);
  wrapped = {};
  ASSERT_OK(down.Get());
  EXPECT_TRUE(watch.expired());
  EXPECT_TRUE(SameBytes(result, Pattern(kMiB, 1)));
  EXPECT_THAT(device().Wrap<int>(nullptr, 4).status(),
              StatusIs(Code::kInvalidArgument, HasSubstr("16 bytes")));
}

TEST_F(CopyTest, OneListScattersAndGathersSixtyThousandBlocks) {
  constexpr size_t kBlocks = 60000;
  constexpr size_t kBlockBytes = 72;
  Start(1, 16 * kMiB);
  std::vector<size_t> order(kBlocks);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937(1));
  const Bytes data = Pattern(kBlocks * kBlockBytes, 2);
  Bytes scattered(data.size());
  std::vector<BlockMove> out;
  std::vector<BlockMove> back;
  for (size_t i = 0; i < kBlocks; ++i) {
    out.push_back({.to = order[i], .from = i});
    back.push_back({.to = i, .from = order[i]});
    std::memcpy(&scattered[order[i] * kBlockBytes], &data[i * kBlockBytes],
                kBlockBytes);
  }
  const DeviceRef<uint8_t> buffer = OnDevice(data.size());
  const PinnedBuf<uint8_t> pinned = Pinned(data.size());
  Bytes pageable(data.size());

  CopyList list;
  list.AddBlocks(buffer, PinnedPattern(data.size(), 2), kBlockBytes, out)
      .AddBlocks(pinned, buffer, kBlockBytes, back)
      .AddBlocks(HostBuf<uint8_t>::Borrow(pageable), buffer, kBlockBytes, back);
  EXPECT_EQ(list.size(), 3 * kBlocks);
  ASSERT_OK(service().CopyMany(std::move(list)).Get());
  EXPECT_TRUE(SameBytes(Download(buffer), scattered));
  EXPECT_TRUE(SameBytes(pinned, data));
  EXPECT_TRUE(SameBytes(pageable, data));
}

TEST_F(CopyTest, AListWithABadEntryNamesItAndCopiesNothing) {
  Start(1, 8 * kMiB);
  const DeviceRef<uint8_t> buffer = DevicePattern(64, 1);
  const PinnedBuf<uint8_t> source = PinnedPattern(64, 2);
  Service other = Must(Service::Start({.devices = "cpu=1MiB"}));
  const auto good = [&] { return CopyList().Add(buffer, source); };
  const std::array<BlockMove, 2> moves = {{{0, 0}, {4, 1}}};

  EXPECT_THAT(service().CopyMany(good().Add(buffer, source.Slice(0, 8))).Get(),
              StatusIs(Code::kInvalidArgument, HasSubstr("entry 1: lengths")));
  EXPECT_THAT(
      service().CopyMany(good().AddBlocks(buffer, source, 16, moves)).Get(),
      StatusIs(Code::kOutOfRange,
               AllOf(HasSubstr("entry 2"), HasSubstr("to block 4 of 4"))));
  EXPECT_THAT(
      service()
          .CopyMany(good().Add(buffer, Must(other.Allocate<uint8_t>(64))))
          .Get(),
      StatusIs(Code::kInvalidArgument,
               HasSubstr("entry 1: the source belongs")));
  EXPECT_TRUE(HasPattern(buffer, 1));
  EXPECT_OK(service().CopyMany({}).Get());
}

}  // namespace
}  // namespace berth::test
