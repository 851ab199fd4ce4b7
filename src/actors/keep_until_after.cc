#include "actors/keep_until_after.h"

#include <memory>
#include <utility>

namespace berth::internal {

void KeepUntilAfter(Station& station, Transfer& transfer) {
  auto use = std::make_shared<message::KeepUntil::Use>();
  use->fence = transfer.after;
  use->pass = station.recorded_uses.Enter();
  for (const Leg& leg : transfer.legs) {
    if (leg.device != station.device() || leg.ended) continue;
    for (Block* block : {leg.to.block(), leg.from.block()}) {
      if (block == nullptr) continue;
      block->AddUser();
      use->buffers.emplace_back(block, nullptr, 0);
    }
  }
  station.copy_address.Send(message::KeepUntil{std::move(use)});
}

}  // namespace berth::internal
