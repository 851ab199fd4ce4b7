#ifndef BERTH_TRANSFER_STREAM_BATCHER_H_
#define BERTH_TRANSFER_STREAM_BATCHER_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "backend/backend.h"
#include "core/clock.h"
#include "transfer/engine_counters.h"
#include "transfer/job.h"
#include "transfer/route_chooser.h"

namespace berth::internal {

// One stream, in one direction, and the jobs that wait for it. A few batches
// are in flight at a time, and the jobs that arrive meanwhile form the next
// batch; no timer holds work back. Not thread-safe.
class StreamBatcher {
 public:
  struct Setup {
    std::unique_ptr<CopyQueue> queue = nullptr;
    Direction direction = Direction::kUp;
    // Whether `queue` can run the copy kernel.
    bool kernel = false;
    // The source, for Direction::kPeer.
    const Processor* peer = nullptr;
    // Another stream, whose DMA would starve this stream. While `competitor` is
    // busy, this stream uses the copy kernel.
    const StreamBatcher* competitor = nullptr;
  };

  StreamBatcher(Setup setup, RouteChooser& routes, EngineCounters& counters)
      : setup_(std::move(setup)), routes_(routes), counters_(counters) {}

  // `job` must have at least one piece.
  void Push(Job& job) { jobs_.Push(job); }

  void Retire(Instant now, Progress& progress);
  void Submit(Instant now, Progress& progress) {
    while (!jobs_.empty() && HasRoom(now)) SubmitBatch(now, progress);
  }

  bool in_flight() const { return submitted_ != retired_; }
  std::optional<StreamView> stream() const { return setup_.queue->stream(); }
  // When the wait for the oldest batch in flight began, or kNever if none.
  Instant waiting_since() const { return in_flight() ? oldest_since_ : kNever; }
  bool idle() const { return !in_flight() && jobs_.empty(); }
  // The stream's fatal error, if any.
  const absl::Status& failure() const { return failure_; }

 private:
  struct InFlightBatch {
    std::vector<Job*> jobs;
    absl::Status status;
    // A kernel batch is late once it has been the oldest in flight this long.
    Clock::duration allowance = {};
    bool by_kernel = false;
    // Set on the newest batch in flight when a kernel overruns its allowance.
    // The back-off from using the kernel starts when this batch ends.
    bool last_late = false;
  };

  bool HasRoom(Instant now) const;
  void SubmitBatch(Instant now, Progress& progress);
  // Fills `pieces_` and `slot.jobs` with the next batch. Returns its bytes.
  uint64_t Gather(IntrusiveList<Job>& jobs, RouteChooser::Limits limits,
                  InFlightBatch& slot, Progress& progress);

  Setup setup_;
  RouteChooser& routes_;
  EngineCounters& counters_;
  JobQueue jobs_;
  std::array<InFlightBatch, CopyQueue::kDepth> batches_;
  size_t submitted_ = 0;
  size_t retired_ = 0;
  // When the oldest batch in flight became the oldest.
  Instant oldest_since_;
  // Until this time normal jobs use small batches, so urgent ones wait less.
  Instant paced_until_ = Instant::min();
  std::vector<Piece> pieces_;
  absl::Status failure_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_STREAM_BATCHER_H_
