#include "actors/device_blocks.h"

#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "core/object_cache.h"
#include "core/spin.h"

namespace berth::internal {
namespace {

class DeviceBlock : public Block {
 public:
  DeviceBlock(std::shared_ptr<DeviceHandle> device, Release release,
              Ownership owner, std::span<const std::byte> memory)
      : Block({.kind = device->info.is_host() ? Kind::kPinned : Kind::kDevice,
               .release = release,
               .owner = owner,
               .device = device->info.index,
               .service = device->info.service,
               .memory = memory}),
        device_(std::move(device)) {}

  absl::Status status() const final {
    if (!device_->health.failed()) return absl::OkStatus();
    return device_->info.forked() ? ForkedError() : device_->health.failure();
  }

  absl::Status RecordUse(const View& view, StreamView stream) final {
    if (device_->info.is_host()) return Block::RecordUse(view, stream);
    return device_->RecordUse(stream, {&view, 1});
  }

  const std::shared_ptr<DeviceHandle>& device() const { return device_; }

 private:
  const std::shared_ptr<DeviceHandle> device_;
};

class LeasedBlock final : public DeviceBlock {
 public:
  LeasedBlock(std::shared_ptr<DeviceHandle> owner, Lease lease,
              BufferTags&& tags)
      : DeviceBlock(std::move(owner), Release::kQuick,
                    lease.spillable() == nullptr ? Ownership::kPool
                                                 : Ownership::kSpillable,
                    {lease.data, lease.requested_bytes}),
        lease_(std::move(lease)),
        ticket_(std::move(tags.ticket)),
        inherited_(tags.inherited),
        allowance_(std::move(tags.allowance)) {
    record_.data = lease_.data;
    record_.requested_bytes = lease_.requested_bytes;
    record_.bytes = lease_.bytes;
    record_.booked_bytes = lease_.booking ? lease_.requested_bytes : 0;
    record_.charge = std::move(tags.charge);
    record_.label = std::move(tags.label);
    record_.has_foreign_bytes = tags.has_foreign_bytes;
    if (is_spillable()) [[unlikely]]
      AddToSpillTable();
    device()->pool.Add(record_);
  }

  static void* operator new(size_t /*bytes*/) {
    return ObjectCache<LeasedBlock>::Allocate();
  }
  static void operator delete(void* storage) {
    ObjectCache<LeasedBlock>::Free(storage);
  }

  absl::StatusOr<int> Export(const View& view) override {
    if (lease_.own_region == nullptr) return Block::Export(view);
    if (view.bytes() == lease_.requested_bytes)
      return device()->CallDriver(
          [this] { return lease_.own_region->Export(); });
    return absl::InvalidArgumentError(absl::StrFormat(
        "a slice of %d bytes cannot be exported apart from its buffer of %d",
        view.bytes(), lease_.requested_bytes));
  }

  void InheritInto(AllocateOptions& options) const {
    inherited_.ApplyTo(options, record_.tenant(), record_.label);
  }

  // The caller must hold a handle, so the buffer still counts against a quota.
  std::shared_ptr<MigrationAllowance> AllowanceFor(
      const std::shared_ptr<Tenant>& tenant) {
    if (tenant.get() != record_.charge.tenant()) return nullptr;
    const SpinLockHolder lock(allowance_mutex_);
    if (allowance_ == nullptr)
      allowance_ =
          std::make_shared<MigrationAllowance>(tenant, record_.charge.bytes());
    return allowance_;
  }

  SpillableBuffer* spillable() const { return lease_.spillable(); }
  std::shared_ptr<AccessCounts> unfinished_accesses() const override {
    return is_spillable() ? spillable()->accesses : nullptr;
  }

  void NoteZeroed() { record_.has_foreign_bytes = false; }

  void Reclaim() {
    // If pages are moving, the spill actor sends another Free when they stop.
    if (is_spillable() && !RemoveFromSpillTable()) [[unlikely]]
      return;
    device()->pool.Free(std::move(lease_), record_);
    device()->placement->NoteRoom();
    // Pinned memory is freed without a message, so wake the actor if it waits.
    if (device()->info.is_host()) WakeIfAwaited();
    delete this;
  }

 private:
  [[gnu::noinline]] void AddToSpillTable() {
    SpillableBuffer& buffer = *spillable();
    buffer.Attach(*this);
    buffer.priority = inherited_.priority;
    buffer.label = record_.label;
    buffer.tenant = record_.tenant();
    Processor& processor = *device()->info.processor;
    const Capabilities& can = processor.properties().capabilities;
    const std::shared_ptr<MemorySource> pinned = processor.pinned_memory();
    buffer.may_pin_host = !can.host_addressable && !can.coherent_host_memory &&
                          pinned->has_virtual_memory() &&
                          pinned->granule() <= buffer.page_bytes;
    record_.spillable = &buffer;
    SpillHandle::Lock(*device()->spill)
        .table.Add(buffer, /*resident=*/buffer.mapped_bytes != 0);
    device()->spill->NoteMoreSpillable();
  }

  [[gnu::noinline]] bool RemoveFromSpillTable() {
    return SpillHandle::Lock(*device()->spill).table.Remove(*spillable());
  }

  void OnUseChanged() override {
    if (device()->info.forked()) return;
    device()->pool.NoteUse(record_, [this] { return in_use(); });
    if (in_use()) WakeIfAwaited();
  }

  // Frees pinned memory on this thread, and sends device memory to its actor.
  void OnReleased() override {
    if (device()->info.forked()) return;
    if (device()->info.is_host()) return Reclaim();
    message::Free free{this};
    DeviceRing* const ring = device()->inbox.ring.get();
    if (ring != nullptr && ring->TryPush(free)) return;
    // The actor can destroy this block, and so the DeviceHandle that owns the
    // mailbox, before Send returns.
    const std::shared_ptr<DeviceHandle> keep_alive = device();
    if (!keep_alive->inbox.pool_actor.Send(free)) Reclaim();
  }

  void WakeIfAwaited() {
    if (device()->telemetry.waits_for_frees)
      device()->inbox.Send(message::Wake{});
  }

  Lease lease_;
  SynchronizedPool::LeaseRecord record_;
  const std::unique_ptr<Recording::Ticket> ticket_;
  const InheritedOptions inherited_;
  SpinLock allowance_mutex_;
  std::shared_ptr<MigrationAllowance> allowance_
      ABSL_GUARDED_BY(allowance_mutex_);
};

class WrappedBlock final : public DeviceBlock {
 public:
  WrappedBlock(std::shared_ptr<DeviceHandle> device,
               std::span<const std::byte> memory,
               std::shared_ptr<const void> owner, Ownership ownership)
      : DeviceBlock(std::move(device), ReleaseOf(owner), ownership, memory),
        owner_(std::move(owner)) {}

 private:
  // A forked child leaks the block: the owner's destructor may call the driver.
  void OnReleased() override {
    if (!device()->info.forked()) delete this;
  }

  const std::shared_ptr<const void> owner_;
};

}  // namespace

View MakeLeasedView(std::shared_ptr<DeviceHandle> device, Lease lease,
                    BufferTags&& tags) {
  std::byte* const data = lease.data;
  const uint64_t bytes = lease.requested_bytes;
  return {new LeasedBlock(std::move(device), std::move(lease), std::move(tags)),
          data, bytes};
}

View MakeWrappedView(std::shared_ptr<DeviceHandle> device, const void* data,
                     size_t bytes, std::shared_ptr<const void> owner,
                     Block::Ownership ownership) {
  auto* const start = static_cast<std::byte*>(const_cast<void*>(data));
  return {new WrappedBlock(std::move(device), {start, bytes}, std::move(owner),
                           ownership),
          start, bytes};
}

void NoteZeroed(Block& leased) {
  static_cast<LeasedBlock&>(leased).NoteZeroed();
}

AllocateOptions InheritOptions(const View& buffer, AllocateOptions options) {
  if (const auto* block = dynamic_cast<LeasedBlock*>(buffer.block()))
    block->InheritInto(options);
  return options;
}

std::shared_ptr<MigrationAllowance> AllowanceFor(
    const View& buffer, const std::shared_ptr<Tenant>& tenant) {
  auto* const block = dynamic_cast<LeasedBlock*>(buffer.block());
  return block == nullptr ? nullptr : block->AllowanceFor(tenant);
}

SpillableBuffer& SpillableOf(const Block& block) {
  return *static_cast<const LeasedBlock&>(block).spillable();
}

DeviceHandle& DeviceOf(const Block& block) {
  return *static_cast<const LeasedBlock&>(block).device();
}

void ReclaimBlock(Block* block) { static_cast<LeasedBlock*>(block)->Reclaim(); }

}  // namespace berth::internal
