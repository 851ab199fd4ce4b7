#include "berth/future.h"

#include <future>
#include <memory>
#include <stdexcept>
#include <thread>

#include "core/callback_runner.h"
#include "support/matchers.h"

namespace berth::internal {
namespace {

using test::StatusIs;
using Payload = std::shared_ptr<int>;

class CountingState final : public FutureState<Payload> {
 public:
  using FutureState::FutureState;
  int cancels = 0;

 private:
  void OnCancel() override { ++cancels; }
};

class FutureTest : public testing::Test {
 protected:
  Environment environment;
  CallbackRunner callbacks{environment};
  RefPtr<CountingState> state = MakeRef<CountingState>(&callbacks);
  Future<Payload> future{state};
};

TEST_F(FutureTest, TheFirstReplyCountsAndIsTakenOnce) {
  EXPECT_FALSE(future.WaitFor(absl::Milliseconds(1)));
  const std::jthread answering([this] {
    state->Reply(std::make_shared<int>(1));
    state->Reply(std::make_shared<int>(2));
  });
  EXPECT_EQ(**future.Get(), 1);
  EXPECT_TRUE(future.ready());
  EXPECT_THAT(future.Get(), StatusIs(absl::StatusCode::kFailedPrecondition));
}

TEST_F(FutureTest, DroppingCancelsNothingAndKeepsNoResult) {
  const Canceller canceller = future.canceller();
  future = {};
  const Payload payload = std::make_shared<int>();
  state->Reply(payload);
  EXPECT_EQ(state->cancels, 0);
  EXPECT_EQ(payload.use_count(), 1);
}

TEST_F(FutureTest, ACancellerOutlivesThenAndActsOnceBeforeTheReply) {
  const Canceller canceller = future.canceller();
  future.Then([](const auto&) {});
  canceller.Cancel();
  canceller.Cancel();
  EXPECT_EQ(state->cancels, 1);
  state->Reply(absl::CancelledError());

  const auto answered = MakeRef<CountingState>(nullptr);
  answered->Reply(Payload());
  Future<Payload>(answered).Cancel();
  EXPECT_EQ(answered->cancels, 0);
}

TEST_F(FutureTest, ALateReplyRunsTheCallbackOffTheAnsweringThread) {
  std::promise<std::thread::id> ran_on;
  future.Then([&, move_only = std::make_unique<int>()](const auto&) {
    ran_on.set_value(std::this_thread::get_id());
    throw std::runtime_error("which must not end the process");
  });
  state->Reply(Payload());
  EXPECT_NE(ran_on.get_future().get(), std::this_thread::get_id());
  callbacks.Stop();
}

TEST_F(FutureTest, AnExecutorDecidesWhereEvenAReadyCallbackRuns) {
  state->Reply(std::make_shared<int>(5));
  std::function<void()> queued;
  int seen = 0;
  future.Then([&](const absl::StatusOr<Payload>& result) { seen = **result; },
              [&](std::function<void()> task) { queued = std::move(task); });
  EXPECT_EQ(seen, 0);
  queued();
  EXPECT_EQ(seen, 5);
}

}  // namespace
}  // namespace berth::internal
