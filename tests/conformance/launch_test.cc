// Device::Submit and Service::Fill.

#include <array>
#include <atomic>
#include <future>
#include <latch>
#include <memory>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "berth/current.h"
#include "conformance/conformance.h"

namespace berth::test {
namespace {

using LaunchTest = Conformance;

void Nothing(const Stream& /*stream*/) {}

TEST_F(LaunchTest, ALaunchRunsInCallOrderWithConflictingCopies) {
  Start(1, 64 * kMiB);
  NEEDS(streams, device().Submit(Nothing, {}, {}).Get());
  const DeviceRef<uint8_t> buffer = OnDevice(kMiB);
  const PinnedBuf<uint8_t> host = Pinned(kMiB);
  const std::thread::id caller = std::this_thread::get_id();
  const auto add_one = [&](const Stream& stream) {
    EXPECT_NE(std::this_thread::get_id(), caller);
    EXPECT_EQ(Must(CurrentStream(device())), stream);
    return stream.Call([&] { ++host[kMiB - 1]; });
  };
  std::vector<Future<void>> all;
  all.push_back(service().Fill(buffer, 0));
  for (int round = 0; round < 50; ++round) {
    all.push_back(service().Copy(host, buffer));
    all.push_back(device().Submit(add_one, {host}, {host}));
    all.push_back(service().Copy(buffer, host));
  }
  EXPECT_EQ(Download(buffer).back(), 50);
  EXPECT_OK(GetAll(all));
}

TEST_F(LaunchTest, ALaunchBlocksOnlyConflictingWorkAndKeepsItsBuffers) {
  Start(1, 8 * kMiB);
  NEEDS(streams, device().Submit(Nothing, {}, {}).Get());
  const DeviceRef<uint8_t> read = DevicePattern(64, 1);
  const DeviceRef<uint8_t> written = OnDevice(64);
  std::latch go_on(1);
  // The launch function blocks on Berth's worker thread. A host function on the
  // stream could block the unrelated copy below too.
  Future<void> launch = device().Submit([&](const Stream&) { go_on.wait(); },
                                        {read, OnDevice(5 * kMiB)}, {written});
  Future<void> overwrite = service().Fill(read.Slice(0, 1), 0);
  Future<void> download = service().Copy(Pinned(64), written);
  Future<void> barrier = device().Synchronize();
  EXPECT_OK(service().Copy(Pinned(8), read.Slice(8, 8)).Get());
  EXPECT_THAT(device().Allocate<uint8_t>(5 * kMiB).Get(),
              StatusIs(Code::kResourceExhausted));
  EXPECT_FALSE(launch.WaitFor(kMoment) || overwrite.ready() ||
               download.ready() || barrier.ready());
  go_on.count_down();
  EXPECT_OK(launch.Get());
  EXPECT_OK(device().Allocate<uint8_t>(5 * kMiB).Get());
  EXPECT_OK(overwrite.Get());
  EXPECT_OK(download.Get());
  EXPECT_OK(barrier.Get());
}

TEST_F(LaunchTest, AFailedOrCancelledLaunchStopsNoLaterRequest) {
  Start(1, 64 * kMiB);
  NEEDS(streams, device().Submit(Nothing, {}, {}).Get());
  const DeviceRef<uint8_t> buffer = DevicePattern(64, 1);
  EXPECT_THAT(
      device()
          .Submit([](const Stream&) { return absl::AbortedError("mine"); }, {},
                  {buffer})
          .Get(),
      StatusIs(Code::kAborted, "mine"));
  EXPECT_THAT(
      device()
          .Submit([](const Stream&) { throw std::runtime_error("thrown"); }, {},
                  {buffer})
          .Get(),
      StatusIs(Code::kInternal, HasSubstr("thrown")));

  const Stream stream = Must(Stream::Create(device()));
  Blocker blocker(stream);
  const auto never = [](const Stream&) { ADD_FAILURE() << "it ran"; };
  Future<void> cancelled =
      device().Submit(never, {}, {buffer}, {.after = stream});
  cancelled.Cancel();
  EXPECT_THAT(cancelled.Get(), StatusIs(Code::kCancelled));
  EXPECT_THAT(device()
                  .Submit(never, {}, {buffer},
                          {.deadline = absl::Now() + kMoment, .after = stream})
                  .Get(),
              StatusIs(Code::kDeadlineExceeded));
  // Neither the cancelled nor the expired launch blocks a later writer.
  std::promise<void> began;
  Future<void> later =
      device().Submit([&](const Stream&) { began.set_value(); }, {}, {buffer});
  began.get_future().wait();
  blocker.Release();
  EXPECT_OK(later.Get());
  EXPECT_TRUE(HasPattern(buffer, 1));
}

TEST_F(LaunchTest, TheFunctionLivesUntilItsWorkEndsAndTheReplyWaitsForIt) {
  Start(1, 64 * kMiB);
  NEEDS(streams, device().Submit(Nothing, {}, {}).Get());
  auto captured = std::make_shared<int>();
  const std::weak_ptr<int> watched = captured;
  const DeviceRef<uint8_t> written = OnDevice(64);
  const PinnedBuf<uint8_t> host = Pinned(64);
  std::latch queued(1);
  std::optional<Blocker> blocker;
  Future<void> launch = device().Submit(
      [&, kept = std::move(captured)](const Stream& stream) {
        blocker.emplace(stream);
        Future<void> later = device().Synchronize();
        EXPECT_THAT(stream.Wait(later), StatusIs(Code::kFailedPrecondition));
        queued.count_down();
      },
      {}, {written});
  queued.wait();
  Future<void> download = service().Copy(host, written);
  EXPECT_FALSE(launch.WaitFor(kMoment) || watched.expired() ||
               download.ready());
  blocker.reset();
  EXPECT_OK(launch.Get());
  EXPECT_TRUE(watched.expired());
  EXPECT_OK(download.Get());

  std::atomic<bool> running = false;
  const auto slow = [&](const Stream&) {
    running = true;
    absl::SleepFor(20 * kMoment);
    running = false;
  };
  EXPECT_THAT(
      device().Submit(slow, {}, {}, {.deadline = absl::Now() + kMoment}).Get(),
      StatusIs(Code::kDeadlineExceeded));
  EXPECT_FALSE(running);
}

TEST_F(LaunchTest, BuffersThatTheDeviceCannotOrderAreRefused) {
  Start(2, 64 * kMiB);
  NEEDS(streams, device().Submit(Nothing, {}, {}).Get());
  EXPECT_THAT(device().Submit(Nothing, {OnDevice(1), OnDevice(1, 1)}, {}).Get(),
              StatusIs(Code::kInvalidArgument,
                       AllOf(HasSubstr("reads[1]"), HasSubstr("device 1"))));
  EXPECT_THAT(device().Submit(Nothing, {}, {HostBuf<int>(1)}).Get(),
              StatusIs(Code::kInvalidArgument, HasSubstr("writes[0]")));
  EXPECT_THAT(device().Submit(Nothing, {OnDevice(1).Slice(0, 2)}, {}).Get(),
              StatusIs(Code::kOutOfRange));
  static_assert(!std::is_convertible_v<DeviceRef<const int>, WritableBuffer>);
}

TEST_F(LaunchTest, FillSetsEveryElementAndNoOther) {
  Start(1, 64 * kMiB);
  using Triple = std::array<uint8_t, 3>;
  for (const size_t count : {0, 1, 5461, 5462, 1'000'003}) {
    for (const Triple value : {Triple{0, 0, 0}, Triple{1, 0, 3}}) {
      const DeviceRef<uint8_t> whole = DevicePattern(3 * count + 2, 1);
      Future<void> filled =
          service().Fill(whole.Slice(1, 3 * count).As<Triple>(), value);
      Bytes expected = Pattern(whole.size(), 1);
      for (size_t i = 0; i < 3 * count; ++i) expected[1 + i] = value[i % 3];
      EXPECT_TRUE(SameBytes(Download(whole), expected)) << count;
      EXPECT_OK(filled.Get());
    }
  }
  EXPECT_THAT(service().Fill(OnDevice(1).Slice(1, 1), 7).Get(),
              StatusIs(Code::kOutOfRange));
}

}  // namespace
}  // namespace berth::test
