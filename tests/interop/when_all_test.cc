#include "berth/when_all.h"

#include <atomic>
#include <future>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "interop/full_device_test.h"

namespace berth::test {
namespace {

using WhenAllTest = FullDeviceTest;

template <typename T, typename... Rest>
std::vector<Future<T>> ListOf(Future<T> first, Rest... rest) {
  std::vector<Future<T>> list;
  list.push_back(std::move(first));
  (list.push_back(std::move(rest)), ...);
  return list;
}

TEST_F(WhenAllTest, GivesTheValuesInOrder) {
  auto all = WhenAll(ListOf(Waiting(3), Waiting(1), Waiting(2)));
  EXPECT_FALSE(all.WaitFor(absl::Milliseconds(1)));
  MakeRoom();
  ASSERT_OK_AND_ASSIGN(const auto buffers, all.Get());
  ASSERT_EQ(buffers.size(), 3);
  EXPECT_EQ(buffers[0].size(), 3);
  EXPECT_EQ(buffers[1].size(), 1);
  EXPECT_EQ(buffers[2].size(), 2);
  EXPECT_THAT(all.Get(), StatusIs(Code::kFailedPrecondition));
}

TEST_F(WhenAllTest, IsConsumedByAMoveAndCatchesACallbacksException) {
  JoinedList<void> all = WhenAll(ListOf(device().Synchronize()));
  JoinedList<void> moved = std::move(all);
  // NOLINTNEXTLINE(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
  EXPECT_THAT(all.Get(), StatusIs(Code::kFailedPrecondition));
  ASSERT_TRUE(moved.WaitFor(kLongWait));
  const auto called = std::make_shared<std::atomic<bool>>(false);
  EXPECT_NO_THROW(moved.Then([called](const absl::Status&) {
    *called = true;
    throw std::runtime_error("on purpose");
  }));
  EXPECT_TRUE(Eventually([&] { return called->load(); }));
}

TEST_F(WhenAllTest, AFailureWaitsForTheRestAndDropsTheirValues) {
  auto all = WhenAll(ListOf(Waiting(), device(7).Allocate<uint8_t>(1)));
  EXPECT_FALSE(all.ready());
  MakeRoom();
  EXPECT_THAT(all.Get(), StatusIs(Code::kOutOfRange, HasSubstr("device 7")));
  EXPECT_OK(service().Allocate<uint8_t>(16 * kMiB).Get());
}

TEST_F(WhenAllTest, VoidFuturesGiveTheFirstFailure) {
  EXPECT_THAT(WhenAll(ListOf(device().Synchronize(), device(3).Synchronize(),
                             device(4).Synchronize()))
                  .Get(),
              StatusIs(Code::kOutOfRange, HasSubstr("device 3")));
}

TEST_F(WhenAllTest, NoFuturesAreReadyAtOnce) {
  absl::Status status = absl::UnknownError("not called");
  WhenAll(std::vector<Future<void>>()).Then([&](absl::Status reply) {
    status = std::move(reply);
  });
  EXPECT_OK(status);
}

TEST_F(WhenAllTest, MixedFuturesKeepTheirOwnResults) {
  auto all = WhenAll(Waiting(), device().Stats(), device(2).Synchronize());
  all.Cancel();
  const auto [buffer, load, synchronized] = all.Get();
  EXPECT_THAT(buffer, StatusIs(Code::kCancelled));
  ASSERT_OK(load);
  EXPECT_EQ(load->total_bytes, 16 * kMiB);
  EXPECT_THAT(synchronized, StatusIs(Code::kOutOfRange));
}

TEST_F(WhenAllTest, ThenTakesAMoveOnlyCallback) {
  std::promise<size_t> count;
  std::future<size_t> counted = count.get_future();
  WhenAll(ListOf(Waiting(), Waiting()))
      .Then([count = std::move(count)](const auto& buffers) mutable {
        count.set_value(buffers.ok() ? buffers->size() : 0);
      });
  MakeRoom();
  EXPECT_EQ(counted.get(), 2);
}

}  // namespace
}  // namespace berth::test
