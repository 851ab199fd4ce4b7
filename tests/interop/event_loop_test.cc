#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <coroutine>
#include <exception>
#include <future>
#include <memory>
#include <stdexcept>
#include <thread>
#include <vector>

#include "berth/completion_queue.h"
#include "berth/resume_on.h"
#include "berth/when_all.h"
#include "interop/full_device_test.h"

namespace berth::test {
namespace {

using testing::ElementsAre;

constexpr int kMinuteMs = 60'000;

// A coroutine that starts at once and frees itself.
struct Spawned {
  struct Promise {
    Spawned get_return_object() { return {}; }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_never final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { std::terminate(); }
  };
  using promise_type = Promise;
};

class EventLoopTest : public FullDeviceTest {
 protected:
  bool Readable(int timeout_ms = 0) {
    pollfd watch = {.fd = queue_.fd(), .events = POLLIN, .revents = 0};
    return poll(&watch, 1, timeout_ms) == 1;
  }

  CompletionQueue queue_ = Must(CompletionQueue::Create());
  const Executor post_ = queue_.executor();
};

TEST_F(EventLoopTest, TheDescriptorIsReadableWhileRepliesWait) {
  size_t bytes = 0;
  Waiting(5).Then([&](auto buffer) { bytes = Must(std::move(buffer)).size(); },
                  post_);
  EXPECT_FALSE(Readable());
  MakeRoom();
  ASSERT_TRUE(Readable(kMinuteMs));
  EXPECT_EQ(bytes, 0);
  EXPECT_EQ(queue_.RunReady(), 1);
  EXPECT_EQ(bytes, 5);
  EXPECT_FALSE(Readable());
  EXPECT_EQ(queue_.RunReady(), 0);
}

TEST_F(EventLoopTest, EdgeTriggeredEpollMissesNoReply) {
  constexpr int kThreads = 3;
  constexpr int kEach = 500;
  const int epoll = epoll_create1(EPOLL_CLOEXEC);
  epoll_event event = {.events = EPOLLIN | EPOLLET, .data = {}};
  ASSERT_EQ(epoll_ctl(epoll, EPOLL_CTL_ADD, queue_.fd(), &event), 0);

  int answered = 0;
  const std::jthread senders(OnThreads, kThreads, [&](int) {
    for (int i = 0; i < kEach; ++i) {
      device().Stats().Then([&](const auto&) { ++answered; }, post_);
    }
  });
  while (answered < kThreads * kEach) {
    ASSERT_EQ(epoll_wait(epoll, &event, 1, kMinuteMs), 1);
    queue_.RunReady();
  }
  close(epoll);
}

TEST_F(EventLoopTest, ATaskThatATaskPostsWaitsForTheNextRound) {
  post_([&] { post_([] {}); });
  EXPECT_EQ(queue_.RunReady(), 1);
  EXPECT_TRUE(Readable());
  EXPECT_EQ(queue_.RunReady(), 1);
}

TEST_F(EventLoopTest, AnExceptionLosesNoOtherTask) {
  std::vector<int> order;
  post_([&] {
    post_([&] { order.push_back(2); });
    throw std::runtime_error("the user's");
  });
  post_([&] { order.push_back(1); });
  EXPECT_THROW(queue_.RunReady(), std::runtime_error);
  EXPECT_TRUE(Readable());
  queue_.RunReady();
  EXPECT_THAT(order, ElementsAre(1, 2));
}

TEST_F(EventLoopTest, AReplacedQueueDropsItsTasks) {
  const auto token = std::make_shared<int>();
  post_([token] {});
  queue_ = Must(CompletionQueue::Create());
  post_([token] {});
  EXPECT_EQ(token.use_count(), 1);
  EXPECT_EQ(queue_.RunReady(), 0);
}

Spawned Await(Future<DeviceRef<uint8_t>> future, Executor executor,
              absl::Status& status) {
  status = (co_await ResumeOn(std::move(future), std::move(executor))).status();
}

TEST_F(EventLoopTest, ATaskThatDestroysTheQueueIsItsLast) {
  auto own = std::make_unique<CompletionQueue>(Must(CompletionQueue::Create()));
  own->executor()([&] { own = nullptr; });
  own->executor()([] { ADD_FAILURE(); });
  EXPECT_EQ(own->RunReady(), 1);
}

TEST_F(EventLoopTest, ACoroutineResumesInTheLoop) {
  absl::Status status = absl::UnknownError("suspended");
  Await(Waiting(), post_, status);
  MakeRoom();
  ASSERT_TRUE(Readable(kMinuteMs));
  EXPECT_THAT(status, StatusIs(Code::kUnknown));
  queue_.RunReady();
  EXPECT_OK(status);
}

TEST_F(EventLoopTest, ARefusedRequestAlsoGoesThroughTheExecutor) {
  absl::Status status = absl::UnknownError("suspended");
  Await(device(9).Allocate<uint8_t>(1), post_, status);
  EXPECT_THAT(status, StatusIs(Code::kUnknown));
  queue_.RunReady();
  EXPECT_THAT(status, StatusIs(Code::kOutOfRange));
}

Spawned AwaitBoth(const Service& service, Executor executor, uint64_t& bytes) {
  const auto [load, buffer] = co_await ResumeOn(
      WhenAll(service.device(0).Stats(),
              service.Allocate<uint8_t>(3, {.wait = kLongWait})),
      std::move(executor));
  bytes = Must(load).total_bytes + Must(buffer).size();
}

TEST_F(EventLoopTest, ASlowCallbackDoesNotDelayWhenAll) {
  std::promise<void> release;
  Waiting().Then([done = release.get_future()](const auto&) { done.wait(); });
  uint64_t bytes = 0;
  AwaitBoth(service(), post_, bytes);
  MakeRoom();
  EXPECT_TRUE(Readable(kMinuteMs));
  release.set_value();
  EXPECT_EQ(queue_.RunReady(), 1);
  EXPECT_EQ(bytes, 16 * kMiB + 3);
}

Spawned AwaitWithoutExecutor(Future<DeviceRef<uint8_t>> future,
                             std::promise<size_t> size) {
  const auto [buffer] = co_await WhenAll(std::move(future));
  size.set_value(Must(buffer).size());
}

TEST_F(EventLoopTest, WhenAllCanBeAwaitedWithoutAnExecutor) {
  std::promise<size_t> size;
  std::future<size_t> result = size.get_future();
  AwaitWithoutExecutor(Waiting(7), std::move(size));
  MakeRoom();
  EXPECT_EQ(result.get(), 7);
}

}  // namespace
}  // namespace berth::test
