// What MakeResident shares with Submit, Spill and Discard.

#ifndef BERTH_SERVICE_RESIDENCY_H_
#define BERTH_SERVICE_RESIDENCY_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "actors/spill/page_hold.h"
#include "berth/internal/view.h"
#include "berth/residency.h"
#include "service/runtime.h"
#include "transfer/callback_transfer.h"
#include "transfer/planner.h"
#include "transfer/transfer.h"

namespace berth::internal {

// Blocks until `buffer`, which is spillable, is resident. If residencies or
// launches already hold all its pages, shares those pages at once, since the
// caller is probably their holder and must not queue behind a waiting request.
// Otherwise acts as MakeResident with no `wait`.
absl::StatusOr<Residency> ShareOrMakeResident(const Runtime& runtime,
                                              const View& buffer, bool written);

// Fails if `hold` has more pages on a device than the device has memory.
absl::Status CheckCouldBeResident(const Runtime& runtime, const PageHold& hold);

// Checks that `buffer` is valid, and is this service's. An error calls the
// buffer `list`[`index`].
absl::Status CheckListed(const Runtime& runtime, const View& buffer,
                         const char* list, size_t index);

// Returns a transfer that copies nothing. Once sent, it calls `done` when the
// earlier requests that conflict with `buffers` have ended.
RefPtr<Transfer> PlanWaitForEarlier(
    std::span<const Planner::BufferAccess> buffers,
    CallbackTransfer::Done done);

// Lists a request's number and pages in its spillable buffers while this object
// lives, so that later requests on those pages can wait for the request.
class PendingCall {
 public:
  using List = PendingCalls SpillableBuffer::*;

  // `buffers` keeps the buffers of `ranges` allocated.
  PendingCall(SpillHandle& spill, List list, uint64_t number,
              std::span<const BufferRange> ranges, std::vector<View> buffers);
  PendingCall(const PendingCall&) = delete;
  PendingCall& operator=(const PendingCall&) = delete;
  ~PendingCall();

 private:
  SpillHandle& spill_;
  const List list_;
  const uint64_t number_;
  const std::vector<View> buffers_;
};

// An access to a spillable buffer that a launch has listed.
struct LaunchAccess {
  Extent bytes;
  bool written;
};

// While this thread runs a Submit function: the accesses that its launch has
// listed. Their pages are resident, and their earlier requests have ended.
inline thread_local std::span<const LaunchAccess> running_launch_accesses;

}  // namespace berth::internal

#endif  // BERTH_SERVICE_RESIDENCY_H_
