// Health, subscriptions, waiting for room, and Shutdown with a deadline.

#include <atomic>
#include <filesystem>
#include <future>
#include <latch>
#include <memory>
#include <mutex>
#include <span>
#include <stdexcept>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "berth/stream.h"
#include "conformance/conformance.h"
#include "support/no_new_threads.h"

namespace berth::test {
namespace {

using SupervisionTest = Conformance;

size_t ThreadCount() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"),
                       {});
}

TEST_F(SupervisionTest, ASlowSubscriberSeesTheLatestStateAndBlocksNobody) {
  Start(2, 64 * kMiB);
  std::latch called(1);
  std::latch go_on(1);
  std::mutex mutex;
  std::vector<uint64_t> slow_saw;
  const Subscription slow =
      Must(service().Subscribe([&](std::span<const DeviceState> states) {
        if (!called.try_wait()) called.count_down();
        go_on.wait();
        const std::lock_guard lock(mutex);
        slow_saw.push_back(states[1].load.free_bytes / kMiB);
        throw std::runtime_error("on purpose");
      }));
  std::atomic<uint64_t> quick_saw = 0;
  const Subscription quick =
      Must(service().Subscribe([&](std::span<const DeviceState> states) {
        quick_saw = states[1].load.free_bytes / kMiB;
      }));

  called.wait();
  std::vector<DeviceRef<uint8_t>> buffers;
  for (uint64_t i = 1; i <= 5; ++i) {
    buffers.push_back(OnDevice(kMiB, 1));
    EXPECT_TRUE(Eventually([&] { return quick_saw == 64 - i; }));
  }
  EXPECT_EQ(service().Health().at(1).load.free_bytes, 59 * kMiB);
  EXPECT_OK(service().Shutdown(absl::Now() + kLongWait));
  go_on.count_down();
  EXPECT_TRUE(Eventually([&] {
    const std::lock_guard lock(mutex);
    return slow_saw == std::vector<uint64_t>{64, 59};
  }));
  EXPECT_THAT(service().Subscribe([](auto) {}),
              StatusIs(Code::kFailedPrecondition));
}

TEST_F(SupervisionTest, ASubscriberSeesACopyEndAfterASlowOwnerDestructor) {
  Start(1, 16 * kMiB);
  if (!device().properties().capabilities.streams)
    GTEST_SKIP() << "it has no streams";
  const DeviceRef<uint8_t> buffer = OnDevice(64);
  std::atomic<uint64_t> depth = 0;
  const Subscription subscription =
      Must(service().Subscribe([&](std::span<const DeviceState> states) {
        depth = states[0].load.queue_depth;
      }));
  Bytes bytes(64);
  std::latch sent(1);
  std::latch go_on(1);
  // The launch delays the copy until the copy holds the last reference to the
  // owner, so that Berth's thread runs the blocking deleter.
  Future<void> launch =
      device().Submit([&](const Stream&) { sent.wait(); }, {}, {buffer});
  Future<void> copy = service().Copy(
      buffer, HostBuf<uint8_t>::Borrow(
                  bytes, std::shared_ptr<Bytes>(
                             &bytes, [&](Bytes*) { go_on.wait(); })));
  sent.count_down();
  EXPECT_OK(launch.Get());
  // Long enough for the supervisor to fall asleep.
  EXPECT_FALSE(copy.WaitFor(absl::Milliseconds(100)));
  EXPECT_TRUE(Eventually([&] { return depth == 1; }));
  go_on.count_down();
  EXPECT_OK(copy.Get());
  EXPECT_TRUE(Eventually([&] { return depth == 0; }));
}

TEST_F(SupervisionTest, AFunctionOnALaunchsStreamMayStartTheShutdown) {
  Start(1, 16 * kMiB);
  if (!device().properties().capabilities.streams)
    GTEST_SKIP() << "it has no streams";
  EXPECT_OK(device()
                .Submit(
                    [&](const Stream& stream) {
                      return stream.Call([&] { service().Shutdown(); });
                    },
                    {}, {})
                .Get());
  EXPECT_THAT(device().Stats().Get(), StatusIs(Code::kFailedPrecondition));
}

TEST_F(SupervisionTest, UserCodeNeverRunsOnAnActorEvenIfNoThreadCanStart) {
  Start(1, 16 * kMiB);
  DeviceRef<uint8_t> all = OnDevice(16 * kMiB);
  const NoNewThreads no_new_threads;

  std::promise<absl::Status> from_callback;
  device()
      .Allocate<int>(1, {.wait = kLongWait})
      .Then([&](const auto& /*buffer*/) {
        from_callback.set_value(device().Synchronize().Get());
      });
  all = {};
  EXPECT_OK(from_callback.get_future().get());
  EXPECT_FALSE(
      device().Submit([](const Stream&) { ADD_FAILURE(); }, {}, {}).Get().ok());
}

TEST_F(SupervisionTest, RequestsAreRefusedWhileTooManyCallbacksAreQueued) {
  Start(1, 16 * kMiB);
  // Copies to different bytes can share a batch.
  const DeviceRef<uint8_t> buffer = OnDevice(kMiB);
  const PinnedBuf<uint8_t> host = Pinned(1);
  std::latch go_on(1);
  const std::thread::id here = std::this_thread::get_id();
  absl::Status refusal;
  for (int i = 0; i < 1'000'000 && refusal.ok(); ++i) {
    service()
        .Copy(buffer.Slice(i, 1), host, {.wait_for_room = kLongWait})
        .Then([&](const absl::Status& status) {
          if (std::this_thread::get_id() != here) return go_on.wait();
          refusal = status;
        });
  }
  EXPECT_THAT(refusal, StatusIs(Code::kUnavailable, HasSubstr("callbacks")));
  go_on.count_down();
  DestroyService();
}

TEST_F(SupervisionTest, ASubscriberMayEndItselfAndTheService) {
  Start(1, 64 * kMiB);
  std::promise<absl::Status> stopped;
  std::latch assigned(1);
  Subscription subscription;
  subscription =
      Must(service().Subscribe([&](std::span<const DeviceState> states) {
        assigned.wait();
        if (states[0].load.health != Health::kDraining) return;
        subscription = {};
        stopped.set_value(service().Shutdown(absl::Now() + kLongWait));
      }));
  assigned.count_down();
  service().Drain(0).Detach();
  EXPECT_OK(stopped.get_future().get());
}

TEST_F(SupervisionTest, CallersThatWaitForRoomAreNeverRefused) {
  Start(2, 64 * kMiB, {.max_queued_requests = 2});
  const PinnedBuf<uint8_t> host = Pinned(4096);
  OnThreads(4, [&](int thread) {
    std::vector<Future<DeviceRef<uint8_t>>> buffers;
    buffers.reserve(50);
    for (int i = 0; i < 50; ++i)
      buffers.push_back(
          device(thread % 2)
              .Allocate<uint8_t>(4096, {.wait_for_room = kLongWait}));
    std::vector<Future<void>> copies;
    copies.reserve(buffers.size());
    for (auto& buffer : buffers)
      copies.push_back(service().Copy(Must(buffer.Get()), host,
                                      {.wait_for_room = kLongWait}));
    EXPECT_OK(GetAll(copies));
  });
}

TEST_F(SupervisionTest, ShutdownEndsAWaitForRoom) {
  Start(1, 16 * kMiB, {.max_waiting_requests = 1});
  const DeviceRef<uint8_t> all = OnDevice(16 * kMiB);
  auto waiter = service().Allocate<int>(1, {.wait = kLongWait});
  auto blocked = std::async(std::launch::async, [&] {
    return service()
        .Allocate<int>(1, {.wait = kLongWait, .wait_for_room = kLongWait})
        .Get();
  });
  EXPECT_EQ(blocked.wait_for(absl::ToChronoMilliseconds(kMoment)),
            std::future_status::timeout);
  service().Shutdown();
  EXPECT_THAT(waiter.Get(), StatusIs(Code::kCancelled));
  EXPECT_THAT(blocked.get(), StatusIs(Code::kFailedPrecondition));
}

TEST_F(SupervisionTest, ShutdownJoinsItsThreadsAndMayBeCalledByMany) {
  // The driver starts threads at its first use, so count after a first service.
  Start(2, 64 * kMiB);
  const DeviceRef<uint8_t> keeps_the_driver = DevicePattern(kMiB, 1);
  service().Shutdown();
  const size_t before = ThreadCount();

  Start(2, 64 * kMiB);
  Future<void> copy =
      service().Copy(OnDevice(8 * kMiB), HostBuf<uint8_t>(8 * kMiB));
  OnThreads(
      3, [&](int) { EXPECT_OK(service().Shutdown(absl::Now() + kLongWait)); });
  EXPECT_TRUE(copy.ready());
  EXPECT_OK(copy.Get());
  EXPECT_OK(service().Shutdown(absl::InfinitePast()));
  DestroyService();
  EXPECT_TRUE(Eventually([&] { return ThreadCount() <= before; }));
}

TEST_F(SupervisionTest, ABlockedCallbackDelaysNeitherDevicesNorATimedShutdown) {
  Start(1, 16 * kMiB);
  DeviceRef<uint8_t> all = OnDevice(16 * kMiB);
  std::latch began(1);
  std::latch go_on(1);
  service()
      .Allocate<uint8_t>(1, {.wait = kLongWait})
      .Then([&](const auto& /*buffer*/) {
        EXPECT_OK(device().Synchronize().Get());
        began.count_down();
        go_on.wait();
        throw std::runtime_error("on purpose");
      });
  all = {};
  began.wait();
  EXPECT_TRUE(HasPattern(DevicePattern(4096, 1), 1));
  EXPECT_THAT(service().Shutdown(absl::Now()),
              StatusIs(Code::kDeadlineExceeded, HasSubstr("callback")));
  go_on.count_down();
  EXPECT_OK(service().Shutdown(absl::Now() + kLongWait));
}

TEST_F(SupervisionTest, BadLimitsAreRefused) {
  EXPECT_THAT(
      Service::Start({.devices = Devices(1, 16 * kMiB), .max_queued_bytes = 0}),
      StatusIs(Code::kInvalidArgument, HasSubstr("max_queued_bytes")));
  EXPECT_THAT(Service::Start({.devices = Devices(1, 16 * kMiB),
                              .stall_timeout = absl::Seconds(-1)}),
              StatusIs(Code::kInvalidArgument, HasSubstr("-1s")));
}

}  // namespace
}  // namespace berth::test
