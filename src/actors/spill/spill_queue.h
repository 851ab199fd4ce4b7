#ifndef BERTH_ACTORS_SPILL_SPILL_QUEUE_H_
#define BERTH_ACTORS_SPILL_SPILL_QUEUE_H_

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "actors/spill/page_mover.h"
#include "actors/spill/spill_context.h"
#include "messages/spill_messages.h"

namespace berth::internal {

// One device's unanswered Spill and Discard requests. Each waits until its
// pages are not held, and then moves them out. Not thread-safe.
class SpillQueue {
 public:
  // `context` and `mover` must outlive the queue.
  SpillQueue(const SpillContext& context, PageMover& mover, int device)
      : context_(context), mover_(mover), device_(device) {}

  void Add(std::shared_ptr<SpillRequest> request);
  // Ends a request that has been cancelled, unless it has discarded any page.
  void Withdraw(const SpillRequest& request);
  // Ends a request, one of whose moves has failed.
  void Fail(const SpillRequest& request, const absl::Status& why);
  // For shutdown: from now on, no request waits for a Residency.
  void EndWaits() { waits_ended_ = true; }

  void Advance(Instant now);
  bool empty() const { return entries_.empty(); }

 private:
  enum class Stage : uint8_t {
    kNew,
    kAfterResidencies,
    kAfterLaunches,
    kMoving
  };

  struct Entry {
    std::shared_ptr<SpillRequest> request;
    Stage stage = Stage::kNew;
    // The whole pages that may not have left the device yet.
    std::list<BufferRange> left = {};
  };

  // Each returns the request's outcome, or nullopt if it must go on waiting.
  std::optional<absl::Status> Begin(Entry& entry) const;
  std::optional<absl::Status> MovePages(Entry& entry);

  static void SetStage(Entry& entry, Stage stage,
                       const SpillHandle::Lock& lock);
  static absl::Status AtHostCap(const Entry& entry, uint64_t host_bytes,
                                const SpillHandle::Lock& lock);
  void Finish(Entry& entry, const absl::Status& status);

  const SpillContext& context_;
  PageMover& mover_;
  const int device_;
  // By SpillRequest::number.
  std::map<uint64_t, Entry> entries_;
  bool waits_ended_ = false;
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_SPILL_SPILL_QUEUE_H_
