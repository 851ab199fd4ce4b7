#include "actors/device_blocks.h"

#include <mutex>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "core/spin.h"

namespace berth::internal {
namespace {

class DeviceBlock : public Block {
 public:
  DeviceBlock(std::shared_ptr<DeviceHandle> handle, Release release,
              Ownership owner, std::span<const std::byte> memory)
      : Block({.kind = handle->is_host() ? Kind::kPinned : Kind::kDevice,
               .release = release,
               .owner = owner,
               .device = handle->device(),
               .service = handle->service(),
               .memory = memory}),
        device_(std::move(handle)) {}

  absl::Status status() const final {
    if (!device_->pool.failed()) return absl::OkStatus();
    return device_->forked() ? ForkedError() : device_->pool.failure();
  }

  absl::Status RecordUse(const View& view, StreamView stream) final {
    if (device_->is_host()) return Block::RecordUse(view, stream);
    return device_->KeepFor(stream, {&view, 1});
  }

 protected:
  const std::shared_ptr<DeviceHandle>& handle() const { return device_; }

 private:
  const std::shared_ptr<DeviceHandle> device_;
};

class LeasedBlock final : public DeviceBlock {
 public:
  LeasedBlock(std::shared_ptr<DeviceHandle> owner, Lease lease,
              BufferTags&& tags)
      : DeviceBlock(std::move(owner), Release::kQuick, Ownership::kPool,
                    {lease.data, lease.requested_bytes}),
        lease_(std::move(lease)),
        ticket_(std::move(tags.ticket)),
        inherited_(tags.inherited),
        overdraft_(std::move(tags.overdraft)) {
    holding_.data = lease_.data;
    holding_.requested_bytes = lease_.requested_bytes;
    holding_.bytes = lease_.bytes;
    holding_.booked_bytes = lease_.booking ? lease_.requested_bytes : 0;
    holding_.charge = std::move(tags.charge);
    holding_.label = std::move(tags.label);
    holding_.has_foreign_bytes = tags.has_foreign_bytes;
    handle()->pool.Add(holding_);
  }

  absl::StatusOr<int> Export(const View& view) override {
    if (lease_.own_region == nullptr) return Block::Export(view);
    if (view.bytes() == lease_.requested_bytes)
      return handle()->CallDriver(
          [this] { return lease_.own_region->Export(); });
    return absl::InvalidArgumentError(absl::StrFormat(
        "a slice of %d bytes cannot be exported apart from its buffer of %d",
        view.bytes(), lease_.requested_bytes));
  }

  void PassOn(AllocateOptions& options) const {
    const auto inherit = [&options](auto option, const auto& own) {
      if (options.*option == AllocateOptions().*option) options.*option = own;
    };
    inherit(&AllocateOptions::alignment, inherited_.alignment);
    inherit(&AllocateOptions::affinity_key, inherited_.affinity_key);
    inherit(&AllocateOptions::min_compute_capability,
            inherited_.min_compute_capability);
    inherit(&AllocateOptions::priority, inherited_.priority);
    inherit(&AllocateOptions::kind, inherited_.kind);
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
    handle()->pool.Free(std::move(lease_), holding_);
    handle()->placement().NoteRoom();
    // A device's actor is the one doing this, but the host's has to be told.
    if (handle()->is_host()) WakeIfAwaited();
    delete this;
  }

 private:
  void OnUseChanged() override {
    if (handle()->forked()) return;
    handle()->pool.NoteUse(holding_, [this] { return in_use(); });
    if (in_use()) WakeIfAwaited();
  }

  // Pinned memory skips the mailbox on the way out, as it can on the way in.
  void OnReleased() override {
    if (handle()->forked()) return;
    if (handle()->is_host()) return Reclaim();
    message::Free free{this};
    if (handle()->TryPush(free)) return;
    // The actor can destroy this block before Send returns.
    const std::shared_ptr<DeviceHandle> owner = handle();
    if (!owner->pool_address.Send(free)) Reclaim();
  }

  void WakeIfAwaited() {
    if (handle()->awaits_leavers) handle()->pool_address.Send(message::Wake{});
  }

  Lease lease_;
  SynchronizedPool::Holding holding_;
  const std::unique_ptr<Recording::Ticket> ticket_;
  const InheritedOptions inherited_;
  SpinLock overdraft_mutex_;
  std::shared_ptr<Overdraft> overdraft_;
};

class WrappedBlock final : public DeviceBlock {
 public:
  WrappedBlock(std::shared_ptr<DeviceHandle> handle,
               std::span<const std::byte> memory,
               std::shared_ptr<const void> owner, Ownership ownership)
      : DeviceBlock(std::move(handle), ReleaseOf(owner), ownership, memory),
        owner_(std::move(owner)) {}

 private:
  // The owner's destructor may call the driver, which a child cannot.
  void OnReleased() override {
    if (!handle()->forked()) delete this;
  }

  const std::shared_ptr<const void> owner_;
};

}  // namespace

View MakeLeasedView(std::shared_ptr<DeviceHandle> handle, Lease lease,
                    BufferTags&& tags) {
  std::byte* const data = lease.data;
  const uint64_t bytes = lease.requested_bytes;
  return {new LeasedBlock(std::move(handle), std::move(lease), std::move(tags)),
          data, bytes};
}

View MakeWrappedView(std::shared_ptr<DeviceHandle> handle, const void* data,
                     size_t bytes, std::shared_ptr<const void> owner,
                     Block::Ownership ownership) {
  auto* const start = static_cast<std::byte*>(const_cast<void*>(data));
  return {new WrappedBlock(std::move(handle), {start, bytes}, std::move(owner),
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
