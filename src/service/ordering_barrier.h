#ifndef BERTH_SERVICE_ORDERING_BARRIER_H_
#define BERTH_SERVICE_ORDERING_BARRIER_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "service/copy.h"
#include "transfer/planner.h"

namespace berth::internal {

// Keeps a place in a device's order for work that its engine does not do. It
// waits for the earlier requests that conflict with that work, and holds back
// the later ones until it is lifted. Then it is answered like any transfer.
class OrderingBarrier : public Transfer {
 public:
  // `devices` are all of the service's, and must outlive the answer. There is
  // at least one buffer.
  OrderingBarrier(CallbackRunner* callbacks, DeviceHandles devices, int device,
                  std::span<const Planner::BufferAccess> buffers)
      : Transfer(callbacks), devices_(devices), buffers_(buffers.size()) {
    Planner::PlanBarrier(device, buffers, *this);
  }

  // Once, after OnEarlierDone. The answer can come before it returns.
  void Release() {
    const RefPtr<Transfer> self(this);
    DeviceHandle& handle = *devices_[ops.back().device];
    for (size_t op = ops.size() - buffers_; op < ops.size(); ++op) {
      for (const OpState state : {OpState::kUnblocked, OpState::kDone}) {
        handle.inbox.Send(
            message::OpSignal{self, static_cast<uint32_t>(op), state});
      }
    }
  }
  // Fails it, and so ends the wait for earlier requests.
  void StopWaiting() { CancelTransfer(devices_, *this); }

 protected:
  // The ops that hold back later requests, one for each buffer.
  std::span<const CopyOp> holding_ops() const {
    return std::span(ops).last(buffers_);
  }

 private:
  // The wait is over, or the barrier has failed. Called once, on the actor.
  virtual void OnEarlierDone() = 0;

  // Its own ops are the last ones: any before them wait on other devices.
  void OnOpDone(const CopyOp& op) final {
    const auto from_end = static_cast<size_t>(ops.end() - &op);
    if (from_end > buffers_ && from_end <= 2 * buffers_ &&
        ++waits_ended_ == buffers_) {
      OnEarlierDone();
    }
  }

  const DeviceHandles devices_;
  const size_t buffers_;
  std::atomic<size_t> waits_ended_ = 0;
};

}  // namespace berth::internal

#endif  // BERTH_SERVICE_ORDERING_BARRIER_H_
