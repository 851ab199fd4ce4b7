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
// are in flight at a time, and whatever piles up meanwhile makes the next; no
// timer holds work back. Not thread-safe.
class StreamBatcher {
 public:
  struct Setup {
    std::unique_ptr<CopyQueue> queue = nullptr;
    Direction direction = Direction::kUp;
    // Whether the queue was made for the kernel.
    bool kernel = false;
    // The source, for Direction::kPeer.
    const Processor* peer = nullptr;
    // A stream batcher whose DMA would starve this one's. While it is busy,
    // this stream batcher uses the kernel.
    const StreamBatcher* rival = nullptr;
  };

  StreamBatcher(Setup setup, RouteChooser& routes, EngineCounters& counters)
      : setup_(std::move(setup)), routes_(routes), counters_(counters) {}

  // The job has pieces.
  void Push(Job& job) { jobs_.Push(job); }

  void Retire(Instant now, Progress& progress);
  void Submit(Instant now, Progress& progress) {
    while (!jobs_.empty() && HasRoom(now)) SubmitBatch(now, progress);
  }

  bool in_flight() const { return submitted_ != retired_; }
  std::optional<StreamView> stream() const { return setup_.queue->stream(); }
  // Since when it has waited for its oldest batch.
  Instant waiting_since() const { return in_flight() ? oldest_since_ : kNever; }
  bool idle() const { return !in_flight() && jobs_.empty(); }
  // The fatal error that this stream batcher met, if any.
  const absl::Status& failure() const { return failure_; }

 private:
  struct InFlightBatch {
    std::vector<Job*> jobs;
    absl::Status status;
    // When a kernel batch becomes late, once it is the oldest.
    Clock::duration allowance = {};
    bool by_kernel = false;
    // The last that was in flight when one was found late.
    bool ends_lateness = false;
  };

  bool HasRoom(Instant now) const;
  void SubmitBatch(Instant now, Progress& progress);
  // Fills `pieces_` and `submitted.jobs`, and returns the bytes.
  uint64_t Gather(IntrusiveList<Job>& jobs, RouteChooser::Limits limits,
                  InFlightBatch& submitted, Progress& progress);

  Setup setup_;
  RouteChooser& routes_;
  EngineCounters& counters_;
  JobQueue jobs_;
  std::array<InFlightBatch, CopyQueue::kDepth> batches_;
  size_t submitted_ = 0;
  size_t retired_ = 0;
  // Since when the oldest flight has been the oldest.
  Instant oldest_since_;
  // Until then bulk goes in small batches, so that urgent jobs get between.
  Instant paced_until_ = Instant::min();
  std::vector<Piece> pieces_;
  absl::Status failure_;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_STREAM_BATCHER_H_
