#include "actors/keep_until_after.h"

#include <memory>
#include <utility>

namespace berth::internal {

void KeepUntilAfter(DeviceHandle& handle, Transfer& transfer) {
  auto use = std::make_shared<message::KeepUntil::Use>();
  use->fence = transfer.after;
  use->permit = handle.inbox.recorded_uses.Enter();
  for (const CopyOp& op : transfer.ops) {
    if (op.device != handle.info.index || op.ended) continue;
    for (Block* block : {op.to.block(), op.from.block()}) {
      if (block == nullptr) continue;
      block->AddUser();
      use->buffers.emplace_back(block, nullptr, 0);
    }
  }
  handle.inbox.Send(message::KeepUntil{std::move(use)});
}

}  // namespace berth::internal
