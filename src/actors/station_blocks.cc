#include "actors/station_blocks.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "core/errors.h"
#include "core/status_macros.h"

namespace berth::internal {
namespace {

class StationBlock : public Block {
 public:
  StationBlock(std::shared_ptr<Station> station, Release release)
      : Block({.kind = station->is_host() ? Kind::kPinned : Kind::kDevice,
               .release = release,
               .device = station->device(),
               .service = station->service()}),
        station_(std::move(station)) {}

  absl::Status RecordUse(const View& view, StreamView stream) final {
    if (station_->is_host()) return Block::RecordUse(view, stream);
    Gate::Pass pass = station_->recorded_uses.Enter();
    if (!pass) {
      return RefusalAt(station_->recorded_uses,
                       absl::StrCat("recorded uses on ", station_->name()));
    }
    BERTH_ASSIGN_OR_RETURN(std::unique_ptr<Fence> fence,
                           station_->processor().Capture(stream));
    if (fence == nullptr) return absl::OkStatus();
    using Use = message::KeepUntil::Use;
    station_->copy_address.Send(message::KeepUntil{
        std::make_shared<Use>(Use{std::move(fence), view, std::move(pass)})});
    return absl::OkStatus();
  }

 protected:
  const std::shared_ptr<Station>& station() const { return station_; }

 private:
  const std::shared_ptr<Station> station_;
};

class LeasedBlock final : public StationBlock {
 public:
  LeasedBlock(std::shared_ptr<Station> owner, Lease lease, Charge charge)
      : StationBlock(std::move(owner), Release::kQuick),
        lease_(std::move(lease)) {
    holding_.bytes = lease_.bytes;
    holding_.booked_bytes = lease_.booking ? lease_.requested_bytes : 0;
    holding_.charge = std::move(charge);
    station()->pool.Add(holding_);
  }

  void Reclaim() {
    station()->pool.Free(std::move(lease_), holding_);
    station()->placement().NoteRoom();
    // A device's actor is the one doing this, but the host's has to be told.
    if (station()->is_host()) WakeIfAwaited();
    delete this;
  }

 private:
  void OnUseChanged() override {
    station()->pool.NoteUse(holding_, [this] { return in_use(); });
    if (in_use()) WakeIfAwaited();
  }

  // Pinned memory skips the mailbox on the way out, as it can on the way in.
  void OnReleased() override {
    if (station()->is_host()) return Reclaim();
    // The actor can destroy this block before Send returns.
    const std::shared_ptr<Station> owner = station();
    if (!owner->pool_address.Send(message::Free{this})) Reclaim();
  }

  void WakeIfAwaited() {
    if (station()->awaits_leavers)
      station()->pool_address.Send(message::Wake{});
  }

  Lease lease_;
  SharedPool::Holding holding_;
};

class WrappedBlock final : public StationBlock {
 public:
  WrappedBlock(std::shared_ptr<Station> station,
               std::shared_ptr<const void> owner)
      : StationBlock(std::move(station), ReleaseOf(owner)),
        owner_(std::move(owner)) {}

 private:
  const std::shared_ptr<const void> owner_;
};

}  // namespace

View MakeLeasedView(std::shared_ptr<Station> station, Lease lease,
                    Charge charge) {
  std::byte* const data = lease.data;
  const uint64_t bytes = lease.requested_bytes;
  return {
      new LeasedBlock(std::move(station), std::move(lease), std::move(charge)),
      data, bytes};
}

View MakeWrappedView(std::shared_ptr<Station> station, const void* data,
                     size_t bytes, std::shared_ptr<const void> owner) {
  return {new WrappedBlock(std::move(station), std::move(owner)),
          static_cast<std::byte*>(const_cast<void*>(data)), bytes};
}

void ReclaimBlock(Block* block) { static_cast<LeasedBlock*>(block)->Reclaim(); }

}  // namespace berth::internal
