#include "actors/station_blocks.h"

#include <mutex>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "core/spin.h"

namespace berth::internal {
namespace {

class StationBlock : public Block {
 public:
  StationBlock(std::shared_ptr<Station> station, Release release,
               Ownership owner, std::span<const std::byte> memory)
      : Block({.kind = station->is_host() ? Kind::kPinned : Kind::kDevice,
               .release = release,
               .owner = owner,
               .device = station->device(),
               .service = station->service(),
               .memory = memory}),
        station_(std::move(station)) {}

  absl::Status status() const final {
    if (!station_->pool.failed()) return absl::OkStatus();
    return station_->forked() ? ForkedError() : station_->pool.failure();
  }

  absl::Status RecordUse(const View& view, StreamView stream) final {
    if (station_->is_host()) return Block::RecordUse(view, stream);
    return station_->KeepFor(stream, {&view, 1});
  }

 protected:
  const std::shared_ptr<Station>& station() const { return station_; }

 private:
  const std::shared_ptr<Station> station_;
};

class LeasedBlock final : public StationBlock {
 public:
  LeasedBlock(std::shared_ptr<Station> owner, Lease lease, Tags&& tags)
      : StationBlock(std::move(owner), Release::kQuick, Ownership::kPool,
                     {lease.data, lease.requested_bytes}),
        lease_(std::move(lease)),
        ticket_(std::move(tags.ticket)),
        traits_(tags.traits),
        overdraft_(std::move(tags.overdraft)) {
    holding_.data = lease_.data;
    holding_.requested_bytes = lease_.requested_bytes;
    holding_.bytes = lease_.bytes;
    holding_.booked_bytes = lease_.booking ? lease_.requested_bytes : 0;
    holding_.charge = std::move(tags.charge);
    holding_.label = std::move(tags.label);
    holding_.has_foreign_bytes = tags.has_foreign_bytes;
    station()->pool.Add(holding_);
  }

  absl::StatusOr<int> Export(const View& view) override {
    if (lease_.own_region == nullptr) return Block::Export(view);
    if (view.bytes() == lease_.requested_bytes)
      return station()->Ask([this] { return lease_.own_region->Export(); });
    return absl::InvalidArgumentError(absl::StrFormat(
        "a slice of %d bytes cannot be exported apart from its buffer of %d",
        view.bytes(), lease_.requested_bytes));
  }

  void PassOn(AllocateOptions& options) const {
    const auto inherit = [&options](auto option, const auto& own) {
      if (options.*option == AllocateOptions().*option) options.*option = own;
    };
    inherit(&AllocateOptions::alignment, traits_.alignment);
    inherit(&AllocateOptions::affinity_key, traits_.affinity_key);
    inherit(&AllocateOptions::min_compute_capability,
            traits_.min_compute_capability);
    inherit(&AllocateOptions::priority, traits_.priority);
    inherit(&AllocateOptions::kind, traits_.kind);
    inherit(&AllocateOptions::label, holding_.label);
    if (const Tenant* const tenant = holding_.charge.tenant())
      inherit(&AllocateOptions::tenant, tenant->name);
  }

  // The caller is a user, so the charge has not been refunded.
  std::shared_ptr<Overdraft> OverdraftFor(
      const std::shared_ptr<Tenant>& tenant) {
    if (tenant.get() != holding_.charge.tenant()) return nullptr;
    const std::lock_guard lock(overdraft_mutex_);
    if (overdraft_ == nullptr)
      overdraft_ = std::make_shared<Overdraft>(tenant, holding_.charge.bytes());
    return overdraft_;
  }

  void NoteZeroed() { holding_.has_foreign_bytes = false; }

  void Reclaim() {
    station()->pool.Free(std::move(lease_), holding_);
    station()->placement().NoteRoom();
    // A device's actor is the one doing this, but the host's has to be told.
    if (station()->is_host()) WakeIfAwaited();
    delete this;
  }

 private:
  void OnUseChanged() override {
    if (station()->forked()) return;
    station()->pool.NoteUse(holding_, [this] { return in_use(); });
    if (in_use()) WakeIfAwaited();
  }

  // Pinned memory skips the mailbox on the way out, as it can on the way in.
  void OnReleased() override {
    if (station()->forked()) return;
    if (station()->is_host()) return Reclaim();
    message::Free free{this};
    if (station()->TryPush(free)) return;
    // The actor can destroy this block before Send returns.
    const std::shared_ptr<Station> owner = station();
    if (!owner->pool_address.Send(free)) Reclaim();
  }

  void WakeIfAwaited() {
    if (station()->awaits_leavers)
      station()->pool_address.Send(message::Wake{});
  }

  Lease lease_;
  SharedPool::Holding holding_;
  const std::unique_ptr<Recording::Ticket> ticket_;
  const Traits traits_;
  SpinLock overdraft_mutex_;
  std::shared_ptr<Overdraft> overdraft_;
};

class WrappedBlock final : public StationBlock {
 public:
  WrappedBlock(std::shared_ptr<Station> station,
               std::span<const std::byte> memory,
               std::shared_ptr<const void> owner, Ownership ownership)
      : StationBlock(std::move(station), ReleaseOf(owner), ownership, memory),
        owner_(std::move(owner)) {}

 private:
  // The owner's destructor may call the driver, which a child cannot.
  void OnReleased() override {
    if (!station()->forked()) delete this;
  }

  const std::shared_ptr<const void> owner_;
};

}  // namespace

View MakeLeasedView(std::shared_ptr<Station> station, Lease lease,
                    Tags&& tags) {
  std::byte* const data = lease.data;
  const uint64_t bytes = lease.requested_bytes;
  return {
      new LeasedBlock(std::move(station), std::move(lease), std::move(tags)),
      data, bytes};
}

View MakeWrappedView(std::shared_ptr<Station> station, const void* data,
                     size_t bytes, std::shared_ptr<const void> owner,
                     Block::Ownership ownership) {
  auto* const start = static_cast<std::byte*>(const_cast<void*>(data));
  return {new WrappedBlock(std::move(station), {start, bytes}, std::move(owner),
                           ownership),
          start, bytes};
}

void NoteZeroed(const View& leased) {
  static_cast<LeasedBlock*>(leased.block())->NoteZeroed();
}

AllocateOptions InheritOptions(const View& buffer, AllocateOptions options) {
  if (const auto* block = dynamic_cast<LeasedBlock*>(buffer.block()))
    block->PassOn(options);
  return options;
}

std::shared_ptr<Overdraft> OverdraftFor(const View& buffer,
                                        const std::shared_ptr<Tenant>& tenant) {
  auto* const block = dynamic_cast<LeasedBlock*>(buffer.block());
  return block == nullptr ? nullptr : block->OverdraftFor(tenant);
}

void ReclaimBlock(Block* block) { static_cast<LeasedBlock*>(block)->Reclaim(); }

}  // namespace berth::internal
