#include "messages/request_ring.h"

#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "support/service_test.h"

namespace berth::internal {
namespace {

// A ring beside a mailbox, used as an actor and its senders use them.
class RequestRingTest : public testing::Test {
 protected:
  using Ring = RequestRing<int>;

  void Mail(int message) {
    ring_->SendMail([&] {
      const std::lock_guard lock(mutex_);
      mailbox_.push_back(message);
    });
  }
  void Send(int message) {
    if (!ring_->TryPush(message)) Mail(message);
  }
  // Handles at least one message, as the actor would. False if there is none.
  bool HandleSome() {
    const auto handle = [this](int message) { handled_.push_back(message); };
    if (ring_->TryPop(handle)) return true;
    std::unique_lock lock(mutex_);
    if (mailbox_.empty()) return false;
    const int mail = mailbox_.front();
    mailbox_.pop_front();
    lock.unlock();
    ring_->PopUpToMail(handle);
    handle(mail);
    return true;
  }

  const std::unique_ptr<Ring> ring_ = std::make_unique<Ring>();
  std::mutex mutex_;
  std::deque<int> mailbox_;
  std::vector<int> handled_;
};

TEST_F(RequestRingTest, AMailboxMessageOpensTheRingUntilTheActorSleeps) {
  int message = 1;
  EXPECT_FALSE(ring_->TryPush(message));
  Mail(0);
  EXPECT_TRUE(ring_->TryPush(message));
  EXPECT_FALSE(ring_->TryClose());
  while (HandleSome()) {
  }
  EXPECT_THAT(handled_, testing::ElementsAre(0, 1));
  EXPECT_TRUE(ring_->TryClose());
  EXPECT_FALSE(ring_->TryPush(message));
}

TEST_F(RequestRingTest, CloseHandlesTheRemainingMessagesAndRefusesMore) {
  Send(0);
  HandleSome();
  Send(1);
  ring_->Close([this](int message) { handled_.push_back(message); });
  EXPECT_THAT(handled_, testing::ElementsAre(0, 1));
  int late = 2;
  EXPECT_FALSE(ring_->TryPush(late));
}

TEST_F(RequestRingTest, KeepsTheOrderWhenItOverflows) {
  constexpr int kMessages = 3 * Ring::kCapacity;
  for (int i = 0; i < kMessages; ++i) {
    Send(i);
    if (i % 3 == 0) HandleSome();
  }
  EXPECT_FALSE(mailbox_.empty());
  while (HandleSome()) {
  }
  EXPECT_EQ(handled_.size(), kMessages);
  EXPECT_TRUE(std::ranges::is_sorted(handled_));
}

TEST_F(RequestRingTest, KeepsEachSendersOrderAcrossMailAndSleep) {
  constexpr int kSenders = 3;
  constexpr int kEach = 50'000;
  test::OnThreads(kSenders + 1, [&](int thread) {
    for (int i = 0; thread < kSenders && i < kEach; ++i) {
      i % 97 == 0 ? Mail(i * kSenders + thread) : Send(i * kSenders + thread);
    }
    while (thread == kSenders && handled_.size() < kSenders * kEach) {
      if (!HandleSome() && ring_->TryClose()) std::this_thread::yield();
    }
  });
  std::vector<int> next(kSenders);
  for (const int message : handled_)
    ASSERT_EQ(message / kSenders, next[message % kSenders]++);
}

}  // namespace
}  // namespace berth::internal
