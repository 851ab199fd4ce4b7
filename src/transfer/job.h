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

// A list of copies (pieces), submitted in one or more batches or chunks.
struct Job : ListHook {
  // The pieces left to submit, and the bytes of pieces[0] already submitted.
  std::span<const Piece> pieces;
  uint64_t cut_bytes = 0;
  // For a strided copy, `pieces` refers to `row` alone, which Cut advances.
  Piece row = {};
  Stride stride;
  // How many pieces at the end of `pieces` are not yet checked for overlaps
  // with each other. All earlier pieces can share a batch.
  size_t unchecked = 0;
  // How many pieces CheckMorePieces tries next.
  size_t check_window = 0;
  // The number of unfinished batches or chunks that have pieces of this job.
  uint32_t submissions_in_flight = 0;
  bool urgent = false;
  bool is_chunk = false;
  // The destination and source allocations. Null if pieces must not be merged.
  const Block* to = nullptr;
  const Block* from = nullptr;
  absl::Status status;

  void Reset() {
    pieces = {};
    cut_bytes = unchecked = check_window = stride.more_rows = 0;
    if (!status.ok()) status = absl::OkStatus();
  }

  // Whether the next piece can share a batch with the pieces before it.
  bool has_checked_piece() const { return pieces.size() > unchecked; }
  // Finds a prefix of pieces, at least one, with no conflicts among them.
  // Batches run in order, so a long list can start before the rest is checked.
  void CheckMorePieces();

  // Removes and returns the next piece, or at most its first `max_bytes`.
  Piece Cut(uint64_t max_bytes) {
    const Piece& whole = pieces.front();
    const Piece part{whole.to + cut_bytes, whole.from + cut_bytes,
                     std::min(whole.bytes - cut_bytes, max_bytes)};
    cut_bytes += part.bytes;
    if (cut_bytes != whole.bytes) return part;
    cut_bytes = 0;
    if (stride.more_rows == 0) [[likely]] {
      pieces = pieces.subspan(1);
    } else {
      --stride.more_rows;
      row.to += stride.to_pitch;
      row.from += stride.from_pitch;
    }
    return part;
  }

  // Records the end of one batch or chunk, and returns whether the job has
  // finished. A failure drops the unsubmitted pieces.
  bool EndSubmission(const absl::Status& outcome) {
    if (!outcome.ok()) {
      status.Update(outcome);
      pieces = {};
      unlink();
    }
    return --submissions_in_flight == 0 && !is_linked();
  }
};

// Jobs that are ready to run. Urgent jobs get up to three batches in four.
class JobQueue {
 public:
  void Push(Job& job) { (job.urgent ? urgent_ : normal_).push_back(job); }

  bool empty() const { return urgent_.empty() && normal_.empty(); }
  bool has_urgent() const { return !urgent_.empty(); }

  // Returns the list to fill the next batch from. The queue must not be empty.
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
  // Jobs whose last piece has just been submitted to a stream.
  std::vector<Job*> submitted;
  std::vector<Job*> finished;
  bool moved = false;
};

}  // namespace berth::internal

#endif  // BERTH_TRANSFER_JOB_H_
