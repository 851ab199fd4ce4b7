// RouteChooser and StreamBatcher, in virtual time, over a copy queue that only
// records its batches.

#include "transfer/route_chooser.h"

#include <gtest/gtest.h>

#include <chrono>
#include <deque>

#include "core/size.h"
#include "transfer/footprint.h"
#include "transfer/stream_batcher.h"

namespace berth::internal {
namespace {

using std::chrono::milliseconds;

Capabilities Everything() { return {.batch_copy = true, .copy_kernel = true}; }

TEST(RouteChooserTest, ChoosesTheRouteByPieceCountAndSize) {
  const RouteChooser routes(Everything());
  const auto choose = [&](size_t pieces, uint64_t each, bool kernel,
                          Direction direction = Direction::kUp) {
    return routes.Choose(direction, pieces, pieces * each, kernel);
  };
  EXPECT_EQ(choose(1, 4 * kKiB, true), Route::kLoop);
  EXPECT_EQ(choose(7, 4 * kKiB, true), Route::kBatchCall);
  EXPECT_EQ(choose(8, 256 * kKiB, true), Route::kKernel);
  EXPECT_EQ(choose(8, 512 * kKiB, true), Route::kBatchCall);
  EXPECT_EQ(choose(64, 16 * kKiB, false), Route::kLoop);
  EXPECT_EQ(choose(64, 16 * kKiB, false, Direction::kDown), Route::kBatchCall);
  EXPECT_EQ(RouteChooser({}).Choose(Direction::kUp, 64, kKiB, false),
            Route::kLoop);
}

TEST(RouteChooserTest, ACpuKeepsALateKernelAndTakesLargeBatches) {
  RouteChooser gpu(Everything());
  RouteChooser cpu(Everything(), /*has_copy_engines=*/false);
  gpu.KernelIsLate();
  cpu.KernelIsLate();
  EXPECT_FALSE(gpu.kernel_ready(Instant()));
  EXPECT_TRUE(cpu.kernel_ready(Instant()));
  EXPECT_LT(gpu.LimitsFor(Direction::kUp, kGiB, /*kernel=*/true).bytes,
            cpu.LimitsFor(Direction::kUp, kGiB, /*kernel=*/true).bytes);
}

class BatcherTest : public testing::Test {
 protected:
  struct Sent {
    Route route;
    uint64_t bytes;
  };

  // Queues `count` scattered pieces.
  void Push(size_t count, uint64_t bytes, bool urgent = false) {
    std::vector<Piece>& pieces = pieces_.emplace_back();
    for (size_t i = 0; i < count; ++i) {
      auto* const address = reinterpret_cast<std::byte*>(2 * bytes * (i + 1));
      pieces.push_back({address, address, bytes});
    }
    Job& job = jobs_.emplace_back();
    job.pieces = pieces;
    job.urgent = urgent;
    batcher_.Push(job);
  }
  // Advances time, finishes the `finished` oldest batches, and returns the
  // batches that the batcher then submits.
  std::vector<Sent> Poll(Clock::duration elapsed, size_t finished) {
    now_ += elapsed;
    finished_ = finished;
    Progress progress;
    batcher_.Retire(now_, progress);
    batcher_.Submit(now_, progress);
    return std::exchange(sent_, {});
  }

 private:
  class RecordingQueue final : public CopyQueue {
   public:
    explicit RecordingQueue(BatcherTest& test) : test_(test) {}
    absl::Status Submit(const Batch& batch) override {
      test_.sent_.push_back({batch.route, Footprint::Of(batch.pieces).bytes});
      return absl::OkStatus();
    }
    absl::StatusOr<size_t> Retire() override { return test_.finished_; }

   private:
    BatcherTest& test_;
  };

  std::deque<std::vector<Piece>> pieces_;
  std::deque<Job> jobs_;
  std::vector<Sent> sent_;
  size_t finished_ = 0;
  Instant now_;
  RouteChooser routes_{Everything()};
  EngineCounters counters_;
  StreamBatcher batcher_{
      {.queue = std::make_unique<RecordingQueue>(*this), .kernel = true},
      routes_,
      counters_};
};

TEST_F(BatcherTest, TheCopyKernelIsAvoidedForAWhileAfterALateBatch) {
  const auto route_after = [&](Clock::duration elapsed, size_t finished) {
    Push(64, 4 * kKiB);
    return Poll(elapsed, finished).at(0).route;
  };
  EXPECT_EQ(route_after({}, 0), Route::kKernel);
  // A batch that is finished at its first poll does not count as late.
  EXPECT_EQ(route_after(milliseconds(5), 1), Route::kKernel);
  EXPECT_EQ(route_after({}, 0), Route::kKernel);

  // Both batches in flight are late, so the copy kernel is avoided for `rest`
  // ms from when they end. The pause doubles each time.
  for (const int rest : {4, 8, 16}) {
    EXPECT_EQ(route_after(milliseconds(2), 0), Route::kBatchCall);
    EXPECT_EQ(route_after(milliseconds(100), 3), Route::kBatchCall);
    EXPECT_EQ(route_after(milliseconds(rest - 1), 1), Route::kBatchCall);
    EXPECT_EQ(route_after(milliseconds(1), 1), Route::kKernel);
    EXPECT_EQ(route_after({}, 0), Route::kKernel);
  }
}

TEST_F(BatcherTest, BulkIsPacedOnlyWhileUrgentJobsKeepComing) {
  Push(1, 4 * kGiB);
  EXPECT_EQ(Poll({}, 0).size(), 3);
  Push(1, 4 * kKiB, /*urgent=*/true);
  EXPECT_EQ(Poll({}, 0).at(0).bytes, 4 * kKiB);

  const std::vector<Sent> paced = Poll(milliseconds(1), 4);
  ASSERT_EQ(paced.size(), 2);
  EXPECT_EQ(paced[0].bytes, kMiB);
  EXPECT_EQ(Poll(milliseconds(200), 2).at(0).bytes, 16 * kMiB);
}

TEST_F(BatcherTest, UrgentJobsNeverStarveBulk) {
  Push(1, 4 * kGiB, /*urgent=*/true);
  Push(1, 4 * kKiB);
  const std::vector<Sent> sent = Poll({}, 0);
  ASSERT_EQ(sent.size(), 4);
  EXPECT_EQ(sent.back().bytes, 4 * kKiB);
}

}  // namespace
}  // namespace berth::internal
