// Replies, callbacks, dropped handles and shutdown.

#include <atomic>
#include <coroutine>
#include <future>
#include <latch>

#include "conformance/conformance.h"

namespace berth::test {
namespace {

using LifetimeTest = Conformance;

// A coroutine that starts at once, and that nobody waits for.
struct Detached {
  struct promise_type {  // NOLINT(readability-identifier-naming)
    Detached get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
};

Detached RoundTrip(const Service& service, std::promise<int>& result) {
  const auto buffer =
      Must(co_await service.Allocate<int>(1, {.wait = absl::Seconds(1)}));
  const HostBuf<int> value(std::vector<int>(1, 42));
  EXPECT_OK(co_await service.Copy(buffer, value));
  const HostBuf<int> back(1);
  Future<void> down =
      service.Copy(back, buffer, {.priority = Priority::kUrgent});
  EXPECT_OK(co_await down);
  result.set_value(back[0]);
}

TEST_F(LifetimeTest, RequestsCanBeAwaited) {
  Start(1, 8 * kMiB);
  std::promise<int> result;
  RoundTrip(service(), result);
  EXPECT_EQ(result.get_future().get(), 42);
  service().Shutdown();
}

TEST_F(LifetimeTest, ABlockedCallbackDelaysNeitherGetNorAnExecutor) {
  Start(1, 8 * kMiB);
  DeviceRef<uint8_t> held = OnDevice(8 * kMiB);
  std::latch entered(1);
  std::latch release(1);
  std::latch posted(1);
  service().Allocate<uint8_t>(kMiB, {.wait = kLongWait}).Then([&](const auto&) {
    entered.count_down();
    release.wait();
  });
  service()
      .Allocate<uint8_t>(kMiB, {.wait = kLongWait})
      .Then([&](const auto&) { posted.count_down(); },
            [](const std::function<void()>& task) { task(); });
  held = {};
  entered.wait();
  posted.wait();
  EXPECT_TRUE(HasPattern(DevicePattern(kMiB, 1), 1));
  release.count_down();
  service().Shutdown();
}

TEST_F(LifetimeTest, MemoryThatOnlyCopiesHoldIsFreeForTheNextRequest) {
  Start(1, 16 * kMiB, {.max_pinned_bytes = 16 * kMiB});
  for (int i = 0; i < 20; ++i) {
    ASSERT_OK_AND_ASSIGN(auto buffer,
                         service().Allocate<char>(16 * kMiB).Get());
    ASSERT_OK_AND_ASSIGN(auto pinned,
                         service().AllocatePinned<char>(16 * kMiB).Get());
    service().Copy(buffer, pinned).Detach();
  }
}

TEST_F(LifetimeTest, ACopyReleasesItsBuffersBeforeItReplies) {
  Start(1, 8 * kMiB);
  for (int i = 0; i < 100; ++i) {
    auto owner = std::make_shared<Bytes>(4096);
    const std::weak_ptr<Bytes> watch = owner;
    Future<void> copy =
        service().Copy(OnDevice(4096), HostBuf<uint8_t>::Borrow(*owner, owner));
    owner = nullptr;
    ASSERT_OK(copy.Get());
    ASSERT_TRUE(watch.expired());
    ASSERT_EQ(DeviceStats().buffers.current, 0);
  }
}

TEST_F(LifetimeTest, ShutdownFinishesCopiesCancelsWaitersAndRefusesNewWork) {
  Start(1, 8 * kMiB);
  const DeviceRef<uint8_t> buffer = OnDevice(8 * kMiB);
  const PinnedBuf<uint8_t> result = Pinned(8 * kMiB);
  auto waiter = service().Allocate<uint8_t>(1, {.wait = kLongWait});
  service().Copy(buffer, HostBuf(Pattern(8 * kMiB, 1))).Detach();
  absl::Status copied = absl::UnknownError("no callback");
  service().Copy(result, buffer).Then([&](const absl::Status& status) {
    copied = status;
  });

  service().Shutdown();
  EXPECT_OK(copied);
  EXPECT_TRUE(SameBytes(result, Pattern(8 * kMiB, 1)));
  ASSERT_TRUE(waiter.ready());
  EXPECT_THAT(waiter.Get(), StatusIs(Code::kCancelled));
  const auto refused =
      StatusIs(Code::kFailedPrecondition, HasSubstr("shut down"));
  EXPECT_THAT(service().Copy(result, buffer).Get(), refused);
  EXPECT_THAT(service().AllocatePinned<int>(1).Get(), refused);
  EXPECT_THAT(device().Stats().Get(), refused);
  service().Shutdown();
}

TEST_F(LifetimeTest, HandlesOutliveTheService) {
  Start(1, 8 * kMiB);
  const Device survivor = device();
  DeviceRef<uint8_t> buffer = OnDevice(kMiB);
  PinnedBuf<uint8_t> pinned = PinnedPattern(kMiB, 1);
  Future<void> copy = service().Copy(buffer, pinned);
  const Canceller canceller = copy.canceller();
  DestroyService();

  canceller.Cancel();
  EXPECT_OK(copy.Get());
  EXPECT_TRUE(SameBytes(pinned, Pattern(kMiB, 1)));
  EXPECT_EQ(buffer.Slice(1, 2).size(), 2);
  EXPECT_EQ(survivor.properties().backend, BackendName());
  EXPECT_THAT(survivor.Allocate<int>(1).Get(),
              StatusIs(Code::kFailedPrecondition));
  OnThreads(1, [&](int) {
    buffer = {};
    pinned = {};
  });
}

TEST_F(LifetimeTest, EveryRequestIsAnsweredOnceWhileShuttingDown) {
  Start(2, 8 * kMiB);
  const std::array buffers = {OnDevice(4096, 0), OnDevice(4096, 1)};
  std::atomic<int> sent = 0;
  std::atomic<int> answered = 0;
  const auto count = [&](const auto&) { ++answered; };
  OnThreads(4, [&](int thread) {
    for (int i = 0; i < 300; ++i) {
      if (thread == 0 && i == 150) service().Shutdown();
      service().Copy(buffers[thread % 2], buffers[1 - thread % 2]).Then(count);
      service().Allocate<char>(3 * kMiB, {.wait = kLongWait}).Then(count);
      service().AllocatePinned<char>(4096).Then(count);
      device(thread % 2).Synchronize().Then(count);
      sent += 4;
    }
  });
  EXPECT_EQ(answered, sent);
}

TEST_F(LifetimeTest, AnotherThreadMayDestroyTheService) {
  Start(1, 8 * kMiB);
  const Device survivor = device();
  OnThreads(1, [this](int) { DestroyService(); });
  EXPECT_THAT(survivor.Stats().Get(), StatusIs(Code::kFailedPrecondition));
}

TEST_F(LifetimeTest, ACallbackMayShutTheServiceDown) {
  Start(1, 8 * kMiB);
  DeviceRef<uint8_t> held = OnDevice(8 * kMiB);
  std::promise<absl::Status> afterwards;
  service().Allocate<uint8_t>(kMiB, {.wait = kLongWait}).Then([&](const auto&) {
    service().Shutdown();
    afterwards.set_value(device().Synchronize().Get());
  });
  held = {};
  EXPECT_THAT(afterwards.get_future().get(),
              StatusIs(Code::kFailedPrecondition));
  service().Shutdown();
}

}  // namespace
}  // namespace berth::test
