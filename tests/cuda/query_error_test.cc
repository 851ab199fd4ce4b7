// Event queries that fail with a non-sticky error while the application's work
// is still running.

#include <latch>
#include <memory>
#include <optional>
#include <utility>

#include "cuda/fake_test.h"

namespace berth::test {
namespace {

class QueryErrorTest : public FakeTest {
 protected:
  void SetUp() override {
    Start({.devices = "cuda:0=16MiB", .max_pinned_bytes = 2 * kMiB});
    busy_ = Must(Stream::Create(device()));
    ASSERT_OK(KeepBusy(*busy_));
  }
  void TearDown() override {
    EndTheWork();
    if (!leaks_) return FakeTest::TearDown();
    DestroyService();
    fake_cuda::Reset();
  }

  absl::Status KeepBusy(const Stream& stream) {
    return stream.Call([go_on = go_on_] { go_on->wait(); });
  }
  void EndTheWork() {
    fake_cuda::ClearFailures();
    if (!go_on_->try_wait()) go_on_->count_down();
    if (!busy_) return;
    EXPECT_OK(busy_->Synchronize());
    busy_.reset();
  }
  static void FailQueries() {
    fake_cuda::FailCalls("cuEventQuery", CUDA_ERROR_ECC_UNCORRECTABLE, 0,
                         /*count=*/-1);
  }
  bool HasFailed() { return device().Health().load.health == Health::kFailed; }

  std::optional<Stream> busy_;
  // Whether the test expects Berth to keep memory after the service is
  // destroyed.
  bool leaks_ = false;

 private:
  const std::shared_ptr<std::latch> go_on_ = std::make_shared<std::latch>(1);
};

TEST_F(QueryErrorTest, AnArenaKeepsTheMemoryAndFailsTheDevice) {
  Arena arena(device());
  ASSERT_OK(arena.Free(Must(arena.Allocate(16 * kMiB)), *busy_));
  FailQueries();
  bool reused = false;
  EXPECT_TRUE(Eventually([&] {
    reused = arena.Allocate(kKiB).ok();
    return reused || HasFailed();
  }));
  EXPECT_FALSE(reused);
  EXPECT_THAT(device().Health().cause,
              StatusIs(Code::kDataLoss, HasSubstr("214")));
  EXPECT_THAT(arena.Allocate(kKiB), StatusIs(Code::kDataLoss));
  EndTheWork();
}

TEST_F(QueryErrorTest, AnArenaAndItsServiceStopWithoutUnmappingTheMemory) {
  leaks_ = true;
  {
    Arena arena(device());
    ASSERT_OK(arena.Free(Must(arena.Allocate(16 * kMiB)), *busy_));
    FailQueries();
  }
  service().Shutdown();
  EndTheWork();
  DestroyService();
  EXPECT_GE(fake_cuda::DeviceBytes(0), 16 * kMiB);
}

TEST_F(QueryErrorTest, AnotherLibrarysMemoryIsNotGivenBack) {
  leaks_ = true;
  const DeviceRef<uint8_t> memory = OnDevice(kKiB);
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> watcher = owner;
  ASSERT_OK(
      device().Wrap(memory.data(), kKiB, std::move(owner)).RecordUse(*busy_));
  FailQueries();
  EXPECT_TRUE(Eventually([&] { return HasFailed(); }));
  service().Shutdown();
  EXPECT_FALSE(watcher.expired());
}

TEST_F(QueryErrorTest, ALaunchKeepsItsPinnedMemory) {
  leaks_ = true;
  FailQueries();
  Future<void> launch =
      device().Submit([this](const Stream& stream) { return KeepBusy(stream); },
                      {}, {Pinned(2 * kMiB)});
  EXPECT_THAT(launch.Get().message(), HasSubstr("214"));
  EXPECT_THAT(service().AllocatePinned<int>(1).Get(),
              StatusIs(Code::kResourceExhausted));
}

TEST_F(QueryErrorTest, ACopyThatFollowsTheWorkKeepsItsBuffers) {
  FailQueries();
  Future<void> copy =
      service().Copy(OnDevice(2 * kMiB), Pinned(2 * kMiB), {.after = *busy_});
  EXPECT_THAT(copy.Get().message(), HasSubstr("214"));
  EXPECT_THAT(service().AllocatePinned<int>(1).Get(),
              StatusIs(Code::kResourceExhausted));
  EndTheWork();
  EXPECT_OK(service().AllocatePinned<int>(1, {.wait = kLongWait}).Get());
  EXPECT_FALSE(HasFailed());
}

}  // namespace
}  // namespace berth::test
