#include "actors/keep_until_after.h"

#include <memory>
#include <utility>

#include "absl/status/statusor.h"

namespace berth::internal {
namespace {

// The transfer keeps owning its fence, which other devices may be polling.
class FenceOfTransfer final : public Fence {
 public:
  explicit FenceOfTransfer(Transfer& transfer) : transfer_(&transfer) {}

  absl::StatusOr<bool> Passed() override { return transfer_->after->Passed(); }
  Position position() const override { return transfer_->after->position(); }

 private:
  const RefPtr<Transfer> transfer_;
};

}  // namespace

void KeepUntilAfter(Station& station, Transfer& transfer) {
  auto use = std::make_shared<message::KeepUntil::Use>();
  use->fence = std::make_unique<FenceOfTransfer>(transfer);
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
