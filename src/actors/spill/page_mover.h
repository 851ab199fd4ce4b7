#ifndef BERTH_ACTORS_SPILL_PAGE_MOVER_H_
#define BERTH_ACTORS_SPILL_PAGE_MOVER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "actors/spill/spill_context.h"
#include "core/admission_limiter.h"
#include "memory/spill/spill_table.h"
#include "messages/spill_messages.h"

namespace berth::internal {

// A move that the SpillTable has started. Its steps run one at a time: on the
// device's spill worker, on its pool's worker, and in its copy engine.
struct PageMove : SpillTable::Move {
  SpillableBuffer& storage() const {
    return static_cast<SpillableBuffer&>(*buffer);
  }

  AdmissionLimiter::Permit permit = {};
  // The request that the move is for, unless it only serves holds.
  std::shared_ptr<SpillRequest> for_spill = nullptr;
  std::shared_ptr<SpillableCopy> for_copy = nullptr;
  absl::Status status = {};
  uint64_t copied_bytes = 0;
  // Set if clean pages were not dropped, because their file has changed.
  bool file_changed = false;
};

// Runs moves, and limits how many are in flight. Each move ends with a
// message::MoveEnded. Not thread-safe.
class PageMover {
 public:
  // `context` must outlive this object.
  explicit PageMover(const SpillContext& context);

  // The size of one move on `device`. A device has several in flight each way,
  // so that mapping overlaps copying, and moving out overlaps moving in.
  uint64_t move_bytes(int device) const { return devices_[device].move_bytes; }
  bool MayMoveIn(int device) const {
    return HasRoom(device, devices_[device].in);
  }
  bool MayMoveOut(int device) const {
    return HasRoom(device, devices_[device].out);
  }
  bool idle(int device) const { return devices_[device].moves == 0; }

  // Runs `moves`, each as soon as the copies on its pages have ended.
  void Run(const SpillTable::Moves& moves,
           const std::shared_ptr<SpillRequest>& for_spill = nullptr,
           const std::shared_ptr<SpillableCopy>& for_copy = nullptr);
  // Call when copies may have ended.
  void RunWaiting();
  bool has_waiting() const { return !waiting_.empty(); }

  // Records the end of `move` in the table and the counters.
  void End(const PageMove& move);

 private:
  using MovePtr = std::shared_ptr<PageMove>;
  using Step = void (PageMover::*)(const MovePtr&) const;

  struct InFlight {
    size_t moves = 0;
    uint64_t bytes = 0;
  };
  struct Device {
    uint64_t move_bytes = 0;
    size_t moves = 0;
    InFlight in = {};
    InFlight out = {};
  };

  bool HasRoom(int device, const InFlight& way) const;
  void CountInFlight(const PageMove& move, int change);

  // The steps, which run on any thread and use no mutable member.
  void Begin(const MovePtr& move) const;
  void PrepareHost(const MovePtr& move) const;
  void CopyPages(const MovePtr& move) const;
  void FaultInOnWorker(const MovePtr& move) const;
  void CopyPagesOnWorker(const MovePtr& move) const;
  void Unmap(const MovePtr& move) const;
  void Finish(const MovePtr& move) const;
  void OnWorker(const MovePtr& move, Step step) const;
  // Runs `next` if the job succeeds, and otherwise finishes the move.
  void RunPageJob(const MovePtr& move, PageJob::Kind kind, Step next) const;

  const SpillContext& context_;
  std::vector<Device> devices_;
  std::vector<MovePtr> waiting_;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_SPILL_PAGE_MOVER_H_
