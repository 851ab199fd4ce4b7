#ifndef BERTH_ACTORS_SPILL_SPILL_CONTEXT_H_
#define BERTH_ACTORS_SPILL_SPILL_CONTEXT_H_

#include <memory>
#include <vector>

#include "actors/device_handle.h"
#include "actors/spill/spill_handle.h"
#include "core/worker_pool.h"
#include "transfer/callback_transfer.h"
#include "transfer/piece_groups.h"
#include "transfer/planner.h"
#include "transfer/transfer.h"

namespace berth::internal {

// The parts of a service that moves, and copies of spillable buffers, use. The
// service keeps it alive until all of those have ended. Thread-safe.
struct SpillContext {
  // Runs `copies`, which must not be empty, outside any queue limit or order.
  // Then calls `done` on a device's actor. `whole` is the request that the
  // copies are a part of, or null, and `device` runs those that need no device.
  void Copy(const PieceGroups& copies, int device, Transfer* whole,
            CallbackTransfer::Done done) const;
  // Sends a sealed transfer whose ops declare no addresses.
  void SendUnordered(const RefPtr<Transfer>& transfer) const;

  // Gives the arbiter the room that `device` has for spillable pages now.
  void ReadBudget(int device, const SpillHandle::Lock& lock) const {
    lock.arbiter.device(device).budget =
        devices[device]->pool.SpillableBudget();
  }

  const Planner& planner;
  std::shared_ptr<SpillHandle> handle = nullptr;
  std::vector<std::shared_ptr<DeviceHandle>> devices = {};
  // One thread for each device, which manages its buffers' host copies.
  std::vector<TaskRunner*> workers = {};
};

}  // namespace berth::internal

#endif  // BERTH_ACTORS_SPILL_SPILL_CONTEXT_H_
