#include "actors/spill/spill_context.h"

#include <utility>

namespace berth::internal {

void SpillContext::Copy(const PieceGroups& copies, int device, Transfer* whole,
                        CallbackTransfer::Done done) const {
  const RefPtr<Transfer> transfer =
      MakeRef<CallbackTransfer>(std::move(done), whole);
  planner.PlanUnordered(copies, device, *transfer);
  if (whole != nullptr) transfer->priority = whole->priority;
  SendUnordered(transfer);
}

void SpillContext::SendUnordered(const RefPtr<Transfer>& transfer) const {
  for (DevicePart& part : transfer->parts) {
    DeviceInbox& inbox = devices[part.device]->inbox;
    // With this ticket, no earlier Synchronize waits for the transfer.
    part.ticket = inbox.copies.next_ticket();
    inbox.Send(message::Copy{transfer});
  }
}

}  // namespace berth::internal
