#ifndef BERTH_SERVICE_ORDERING_BARRIER_H_
#define BERTH_SERVICE_ORDERING_BARRIER_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "service/copy.h"
#include "transfer/planner.h"

namespace berth::internal {

// Orders work that the copy engine does not do, such as a launch, among a
// device's copies. The barrier waits for earlier requests that conflict on
// `buffers`, and blocks later ones until Release, which completes its future.
class OrderingBarrier : public Transfer {
 public:
  // `devices` lists every device of the service, and must stay valid until the
  // barrier's future completes. `buffers` must not be empty. Those that are on
  // no device are ordered on `device`.
  OrderingBarrier(CallbackRunner* callbacks, DeviceHandles devices, int device,
                  std::span<const Planner::BufferAccess> buffers)
      : Transfer(callbacks), devices_(devices), buffer_count_(buffers.size()) {
    Planner::PlanBarrier(device, buffers, *this);
  }

  // Unblocks later requests. Call once, after OnEarlierDone. The barrier's
  // future may complete before Release returns.
  void Release() {
    const RefPtr<Transfer> self(this);
    for (size_t op = ops.size() - buffer_count_; op < ops.size(); ++op) {
      DeviceInbox& inbox = devices_[ops[op].device]->inbox;
      for (const OpState state : {OpState::kUnblocked, OpState::kDone}) {
        inbox.Send(message::OpSignal{self, static_cast<uint32_t>(op), state});
      }
    }
  }
  // Cancels the barrier, which ends its wait for earlier requests.
  void StopWaiting() { CancelTransfer(devices_, *this); }

 protected:
  // The ops that hold back later requests, one for each buffer.
  std::span<const CopyOp> holding_ops() const {
    return std::span(ops).last(buffer_count_);
  }

 private:
  // Called once, on the actor, when earlier requests end or the barrier fails.
  virtual void OnEarlierDone() = 0;

  // With N buffers, `ops` ends with N ops that wait for earlier requests, and
  // then N that wait for Release. Any ops before those are on other devices.
  void OnOpDone(const CopyOp& op) final {
    const auto from_end = static_cast<size_t>(ops.end() - &op);
    if (from_end > buffer_count_ && from_end <= 2 * buffer_count_ &&
        ++waits_ended_ == buffer_count_) {
      OnEarlierDone();
    }
  }

  const DeviceHandles devices_;
  const size_t buffer_count_;
  std::atomic<size_t> waits_ended_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_SERVICE_ORDERING_BARRIER_H_
