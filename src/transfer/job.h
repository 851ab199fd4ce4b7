// The unit of work that stream batchers and the stager take.

#ifndef BERTH_TRANSFER_JOB_H_
#define BERTH_TRANSFER_JOB_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "berth/internal/piece.h"
#include "core/block.h"
#include "core/intrusive_list.h"

namespace berth::internal {

// Pieces that are handed to the hardware a part at a time.
struct Job : ListHook {
  // What is not yet handed over: these, less `cut_bytes` of the first.
  std::span<const Piece> pieces;
  uint64_t cut_bytes = 0;
  // The last so many of them have not been checked for conflicts with one
  // another. The rest can share a batch.
  size_t unchecked = 0;
  // How many to check next.
  size_t check_window = 0;
  // The batches or chunks that have some of it.
  uint32_t submissions_in_flight = 0;
  bool urgent = false;
  bool is_chunk = false;
  // The allocations on each side. Null if pieces must not be merged.
  const Block* to = nullptr;
  const Block* from = nullptr;
  absl::Status status;

  // For a job that is over, before it is filled in again.
  void Reset() {
    pieces = {};
    cut_bytes = unchecked = check_window = 0;
    if (!status.ok()) status = absl::OkStatus();
  }

  // Whether the next piece can share a batch with those before it.
  bool has_checked_piece() const { return pieces.size() > unchecked; }
  // Checks some more pieces, and at least one. Batches run in order, so a long
  // list can start to move before the rest of it has been looked at.
  void CheckMorePieces();

  // Cuts off the next piece, or its first `max_bytes`.
  Piece Cut(uint64_t max_bytes) {
    const Piece& whole = pieces.front();
    const Piece part{whole.to + cut_bytes, whole.from + cut_bytes,
                     std::min(whole.bytes - cut_bytes, max_bytes)};
    cut_bytes += part.bytes;
    if (cut_bytes == whole.bytes) {
      pieces = pieces.subspan(1);
      cut_bytes = 0;
    }
    return part;
  }

  // Notes the end of one part, and returns whether the job is over. A failure
  // drops whatever was not yet handed over.
  bool EndSubmission(const absl::Status& outcome) {
    if (!outcome.ok()) {
      status.Update(outcome);
      pieces = {};
      unlink();
    }
    return --submissions_in_flight == 0 && !is_linked();
  }
};

// Jobs that are ready to run. Urgent ones go first, but not for ever.
class JobQueue {
 public:
  void Push(Job& job) { (job.urgent ? urgent_ : normal_).push_back(job); }

  bool empty() const { return urgent_.empty() && normal_.empty(); }
  bool has_urgent() const { return !urgent_.empty(); }

  // The list to fill the next batch from. There must be a job.
  IntrusiveList<Job>& TakeTurn() {
    if (normal_.empty()) return urgent_;
    if (has_urgent() && urgent_turns_++ < kUrgentTurns) return urgent_;
    urgent_turns_ = 0;
    return normal_;
  }

 private:
  static constexpr int kUrgentTurns = 3;

  IntrusiveList<Job> urgent_;
  IntrusiveList<Job> normal_;
  int urgent_turns_ = 0;
};

// What happened to jobs in one round of polling.
struct Progress {
  // All of it is now in its stream batcher's stream.
  std::vector<Job*> submitted;
  std::vector<Job*> finished;
  // Whether anything moved at all.
  bool moved = false;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_JOB_H_
